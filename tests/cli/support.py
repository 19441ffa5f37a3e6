def pasted(output):
    """The dataset of the code that `inspect` printed."""
    names = {}
    exec(output[output.index("import feedline as fl") :], names)
    return names["ds"]
