"""An embedder that needs no model."""

import re

TOPICS = [
    {"dog", "pet", "puppy", "cat"},
    {"hotel", "travel", "trip", "flight"},
    {"salary", "pay", "wage"},
    {"food", "peanuts", "snack"},
]


class Topics:
    """Texts are alike when they have words of the same topic. `texts` are all that it was given."""

    def __init__(self, topics=TOPICS):
        self.texts = []
        self._topics = topics

    def __call__(self, texts):
        self.texts += texts
        return [self.vector(text) for text in texts]

    def vector(self, text):
        words = set(re.findall(r"\w+", text.lower()))
        return [*(float(len(words & topic)) for topic in self._topics), 0.2]
