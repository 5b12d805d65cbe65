"""The term language: expressions, their parser and evaluator, and libraries."""
