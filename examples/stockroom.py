import random

INSTRUCTION = "You run a stockroom. Use the tools to do what is asked, then say Done."


def tasks():
    for item in ("bolts", "nuts", "washers", "hinges", "springs", "rivets"):
        for wanted in range(20, 40):
            yield {
                "prompt": f"Order just enough {item} to have {wanted}.",
                "group": wanted,
                "subset": item,
                "private": {"stock": {item: random.randrange(15)}, "wanted": {item: wanted}},
            }


class Tools:
    def __init__(self, task):
        self.stock, self.orders = dict(task.private["stock"]), 0

    def count_stock(self):
        """Say how many of each item there are."""
        return self.stock

    def order(self, item: str, count: int):
        """Order more of an item. It arrives at once."""
        self.stock[item] += count
        self.orders += 1
        return self.stock


def score(task, answer, tools):
    """An episode scores 1 if the stock ends at exactly the number asked for."""
    right = tools.stock == task.private["wanted"]
    return {
        "score": right,
        "feedback": f"The stock ended at {tools.stock}.",
        "orders": tools.orders,
    }
