"""From arrays to labelled results, and from results to tables, text and figures."""
