"""A browser tab on the console, which notes anything that the page should not do."""

from urllib.parse import urlencode

HOSTILE = "<img src=x onerror=alert(1)>\"'</script>&amp;#?/%2e\u202e"


class Tab:
    def __init__(self, browser, url, **options):
        self.url, self.faults, self.requests = url, [], []
        self.expected = []
        """Parts of the console errors that the test means to cause."""
        self.answer = None
        """What to say to the next prompt or confirmation."""
        self._context = browser.new_context(locale="en-US", timezone_id="America/Lima", **options)
        self.page = page = self._context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", lambda note: note.type == "error" and self.faults.append(note.text))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("dialog", self._reply)
        self.main = page.locator("main")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._context:
            self.check()

    def check(self):
        """Fails if the page has misbehaved since the last check. It is left on an idle view."""
        injected = self.page.locator("main img, main script").count()
        self.open("idle")
        self.page.get_by_text("There is no such view.").wait_for()
        faults = [f for f in self.faults if not any(part in f for part in self.expected)]
        foreign = [url for url in self.requests if not url.startswith((f"{self.url}/", "data:"))]
        self.faults, self.requests, self.expected = [], [], []
        assert (injected, faults, foreign) == (0, [], [])

    def open(self, view="", **parameters):
        self.page.goto(f"{self.url}/#/{view}?{urlencode(parameters, doseq=True)}")

    def settle(self):
        """Waits until the view and each of its parts have loaded."""
        self.page.locator("main[aria-busy=false]:not(:has(.loading))").wait_for()

    def role(self, role, name, exact=True):
        return self.page.get_by_role(role, name=name, exact=exact)

    def choose(self, label, value):
        self.role("combobox", label).select_option(value)

    def rows(self, table):
        return self.role("group", table).locator("tbody tr")

    def overflows(self):
        return self.page.evaluate(
            "() => document.documentElement.scrollWidth > document.documentElement.clientWidth"
        )

    def _reply(self, dialog):
        answer, self.answer = self.answer, None
        if answer is None:
            self.faults.append(f"An unexpected dialog: {dialog.message}")
        dialog.accept(answer) if answer else dialog.dismiss()
