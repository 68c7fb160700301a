"""Working the studio's page as a person would."""

from contextlib import contextmanager

from playwright.sync_api import expect


class Driver:
    def __init__(self, page):
        self.page = page

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    @property
    def nodes(self):
        return self.page.locator(".react-flow__node")

    @property
    def edges(self):
        return self.page.locator(".react-flow__edge")

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    @property
    def chat(self):
        return self.page.get_by_role("complementary", name="Chat")

    @property
    def timeline(self):
        return self.page.get_by_role("region", name="Timeline")

    @property
    def toast(self):
        return self.page.locator(".toast")

    @property
    def calls(self):
        return self.chat.locator(".call")

    @property
    def listed(self):
        return self.page.get_by_role("navigation", name="Sessions").locator("button[aria-current]")

    def expand(self, title):
        """Open the timeline's first step with this title."""
        step = self.timeline.get_by_role("listitem", name=title, exact=True).first
        step.get_by_role("button").first.click()
        return step

    def rename(self, id, name):
        self.button(f"Rename {id}").click()
        self.dialog.get_by_role("textbox").fill(name)
        self.button("Rename", self.dialog).click()

    @contextmanager
    def holding(self, address):
        """The page's next request to this address waits until the block ends. `wait` waits for that request."""
        held = []

        def wait():
            while not held:
                self.page.wait_for_timeout(20)

        self.page.route(address, lambda route: held.append(route), times=1)
        yield wait
        wait()
        held[0].continue_()

    def node(self, id):
        return self.page.locator(f'.react-flow__node[data-id="{id}"]')

    def field(self, port):
        id, name = port.split(".")
        return self.node(id).get_by_label(name, exact=True)

    def result(self, id):
        return self.node(id).get_by_role("log", name="Result")

    def drop(self, type, x, y):
        """Drag a node from the palette to this place on the canvas."""
        before = self.nodes.count()
        self.page.get_by_role("option", name=type, exact=True).hover()
        canvas = self.page.locator(".react-flow").bounding_box()
        self._drag_to(canvas["x"] + x, canvas["y"] + y)
        expect(self.nodes).to_have_count(before + 1)

    def _drag_to(self, x, y):
        self.page.mouse.down()
        self.page.mouse.move(x, y, steps=4)
        self.page.mouse.up()

    def handle(self, port, side):
        id, name = port.split(".")
        return self.node(id).locator(f'.{side}[data-handleid="{name}"]')

    def drag_wire(self, source, target):
        self.handle(source, "source").hover()
        box = self.handle(target, "target").bounding_box()
        self._drag_to(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def connect(self, source, target):
        self.drag_wire(source, target)
        expect(self.page.get_by_label(f"Edge from {source} to {target}", exact=True)).to_have_count(1)

    def move(self, id, dx, dy):
        grip = self.node(id).locator(".kind")
        grip.hover()
        box = grip.bounding_box()
        self._drag_to(box["x"] + box["width"] / 2 + dx, box["y"] + box["height"] / 2 + dy)

    def select(self, id, **options):
        self.node(id).locator(".kind").click(**options)

    def run(self, outcome="Done"):
        self.button("Run").click()
        self.expect_outcome(outcome)

    def expect_outcome(self, outcome):
        expect(self.page.get_by_title("Show the timeline")).to_contain_text(outcome)

    def save_as(self, name):
        self.button("Save as").click()
        self.dialog.get_by_role("textbox").fill(name)
        self.button("Save", self.dialog).click()
        expect(self.toast).to_have_text(f"Saved {name}")

    def open(self, name):
        self.button("Open").click()
        self.dialog.get_by_role("option", name=name, exact=True).click()

    def say(self, text):
        self.chat.get_by_label("Message").fill(text)
        self.button("Send").click()

    def show_sessions(self):
        self.page.get_by_role("navigation", name="Views").get_by_role("button", name="Sessions").click()

    def compose(self, *stages):
        """Begin or go on with a composition, as an input method does. Returns a function that ends it."""
        devtools = self.page.context.new_cdp_session(self.page)
        for text in stages:
            devtools.send(
                "Input.imeSetComposition",
                {"text": text, "selectionStart": len(text), "selectionEnd": len(text)},
            )
        return lambda text: devtools.send("Input.insertText", {"text": text})
