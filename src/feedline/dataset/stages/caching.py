from feedline.runtime.stage import Stage


class Cache(Stage):
    pass
