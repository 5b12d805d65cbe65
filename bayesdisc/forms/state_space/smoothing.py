def path_record(*a):
    return {}, {}
