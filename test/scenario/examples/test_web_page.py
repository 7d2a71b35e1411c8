"""The web example's page, in headless Chromium.

With PUSHIDX_SCREENSHOTS set to a directory, pictures of the page are left there.
"""

import os
import select
import shutil
import socket
import threading
from contextlib import closing, suppress

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from client import until
from desk import install, running

PAGE = 8
MARKUP = '<img src=x onerror="document.title=1"></span><script>1</script> &amp; \' \\ é 🙂'
SHOWN = """() => {
    const all = (selector, within = document) => [...within.querySelectorAll(selector)];
    return [all('#state')[0].textContent,
            all('#tickets li').map(li => [li.dataset.id,
                ...all('.status, .title, .author, .team', li).map(e => e.textContent)]),
            all('#filter b').map(e => Number(e.textContent)),
            Number(all('#count')[0].textContent.split(' ')[2])];
}"""


class Relay:
    """Stands between the browser and the gateway, so that the line can be cut."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.sockets, self.up = set(), threading.Event()

    def start(self, port):
        def accept():
            with suppress(OSError):
                while True:
                    near, _ = self.listener.accept()
                    threading.Thread(target=self.carry, args=(near, port), daemon=True).start()

        self.up.set()
        threading.Thread(target=accept, daemon=True).start()

    def carry(self, near, port):
        self.up.wait()
        self.sockets.add(near)
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", port)) as far:
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if ready is near else near).sendall(data)

    def cut(self):
        self.up.clear()
        for each in list(self.sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Page:
    def __init__(self, driver, desk, url, person):
        self.desk, self.person, self._driver = desk, person, driver
        driver.switch_to.new_window("window")
        self.window = driver.current_window_handle
        self.resize(1280, 760)
        driver.get(url)
        until(lambda: self.texts("#people button"))
        self.picture("sign-in")
        self.find(f"#people [value={person}]").send_keys(Keys.ENTER)
        self.settle()

    @property
    def driver(self):
        self._driver.switch_to.window(self.window)
        return self._driver

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def each(self, selector, expression):
        return self.driver.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def choose(self, id):
        self.find(f"#tickets [data-id='{id}'] button").click()
        until(lambda: self.texts("#ticket .id")[0].endswith(f"#{id}"))

    def shown(self):
        """The state, the list, the counts and the total, all read at one moment."""
        return self.driver.execute_script(f"return ({SHOWN})()")

    def settle(self, limit=PAGE, **filter):
        """Wait until the page is live, and shows what the plain query does."""
        rows, counts = self.desk.expected(self.person, **filter)
        expected = [
            "Live", [[row[name] for name in ("id", "status", "title", "author", "team")]
                     for row in rows[:limit]],
            [counts.total(), counts["open"], counts["active"], counts["done"]], len(rows)]
        try:
            until(lambda: self.shown() == expected)
        except TimeoutError:
            assert self.shown() == expected

    def resize(self, width, height):
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", dict(
            width=width, height=height, deviceScaleFactor=1, mobile=False))

    def picture(self, name):
        if directory := os.environ.get("PUSHIDX_SCREENSHOTS"):
            self.driver.save_screenshot(f"{directory}/{name}.png")


@pytest.fixture
def driver():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for argument in ("--headless=new", "--disable-gpu", "--disable-dev-shm-usage",
                     "--hide-scrollbars", "--no-proxy-server", "--disable-background-networking",
                     "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, "
                     "EXCLUDE 127.0.0.1"):
        options.add_argument(argument)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium has none for root
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        yield driver


def test_two_people(db, driver):
    """One story, since a browser is slow to start."""
    install(db)
    with closing(Relay()) as relay:
        # Two host names give one browser two jars of cookies.
        urls = [f"http://{host}:{relay.port}" for host in ("127.0.0.1", "localhost")]
        with running(db, "--demo", "--linger=180", *(f"--origin={url}" for url in urls)) as desk:
            relay.start(desk.port)
            alice, bob = Page(driver, desk, urls[0], "alice"), Page(driver, desk, urls[1], "bob")
            assert set(alice.texts("#tickets .team")) == {"Billing", "Platform"}
            assert set(bob.texts("#tickets .team")) == {"Mobile", "Platform"}
            assert alice.driver.execute_script("return document.cookie") == ""

            similar_tickets(db, alice)
            optimistic_edits(db, alice)
            loading_more(db, alice)
            markup_stays_text(db, alice, bob)
            big_keys_stay_apart(db, desk, alice, bob)
            filters(db, alice)
            keyboard_and_phone(bob)
            interruptions(db, desk, relay, alice, bob)
            losing_access(db, alice, bob)

    # Neither an exception nor anything that the content security policy had to stop.
    assert [entry for entry in driver.get_log("browser") if entry["source"] != "network"] == []


def id_of(db, title):
    return db.value("SELECT id FROM tickets WHERE title = %s", title)


def similar_tickets(db, alice):
    alice.choose(id_of(db, "Customer charged twice at checkout"))
    titles = alice.texts("#similar .title")
    assert len(titles) == 4 and all("card" in title.lower() for title in titles)
    assert "Card payment is charged twice in the app" not in titles  # Bob's
    alice.picture("desk")
    twin = alice.desk.add("Billing", "Customer charged twice for one card payment at checkout")
    until(lambda: alice.each("#similar li", "e.dataset.id")[0] == twin)
    db.sql("DELETE FROM tickets WHERE id = %s", twin)
    until(lambda: alice.texts("#similar .title") == titles)
    alice.find("#similar button").click()
    until(lambda: alice.texts("#ticket h2") == titles[:1])


def optimistic_edits(db, alice):
    id = id_of(db, "Customer charged twice at checkout")
    alice.choose(id)
    alice.settle()
    before, holder = alice.shown(), db.connect()

    # The edit shows while its write waits for a lock, and outlasts a boundary that lacks it.
    with holder.conn.transaction():
        holder.sql("SELECT FROM tickets WHERE id = %s FOR UPDATE", id)
        alice.find("#move [value=done]").click()
        db.sql("UPDATE people SET name = name || '!'")
        until(lambda: alice.texts("#ticket .author")[0].endswith("!"))
        total, opened, active, done = before[2]
        assert alice.shown()[2] == [total, opened - 1, active, done + 1]
        assert alice.texts("#tickets .pending .status") == ["done"]
    until(lambda: not alice.texts(".pending"))
    assert db.value("SELECT status FROM tickets WHERE id = %s", id) == "done"
    alice.settle()

    # One that is refused is taken back.
    db.sql("ALTER TABLE tickets ADD CONSTRAINT busy CHECK (status <> 'active') NOT VALID")
    alice.find("#move [value=active]").click()
    until(lambda: alice.texts("#problem") == ["That value is not allowed."])
    assert alice.each("#move :checked", "e.value") == ["done"] and not alice.texts(".pending")
    db.sql("ALTER TABLE tickets DROP CONSTRAINT busy")

    # A message of over 1 MB is like any other.
    subscriptions = db.subscribed()
    db.sql("UPDATE tickets SET body = body || repeat(E'\\t', 600000) WHERE id = %s", id)
    until(lambda: alice.each("#ticket > .body", "e.textContent.length > 600000") == [True])
    db.sql("UPDATE tickets SET body = rtrim(body, E'\\t'), status = 'open' WHERE id = %s", id)
    alice.settle()
    assert db.subscribed() == subscriptions


def loading_more(db, alice):
    subscriptions = db.subscribed()
    for pages in 2, 3:
        alice.find("#more").click()
        alice.settle(pages * PAGE)
    assert not alice.find("#more").is_displayed() and db.subscribed() == subscriptions

    # Whenever the page changes, the whole list and the counts agree.
    alice.driver.execute_script(f"""window.seen = [];
        new MutationObserver(() => seen.push(({SHOWN})()))
            .observe(document.body, {{childList: true, subtree: true}})""")
    last = alice.shown()[1][-1][0]
    for status in ("open", "active") * 5:
        db.sql("UPDATE tickets SET status = %s WHERE id = %s", status, last)
    db.sql("UPDATE tickets SET opened_at = now() WHERE id = %s", last)
    alice.settle(3 * PAGE)
    seen = alice.driver.execute_script("return seen")
    assert seen[-1][1][0][0] == last
    for _, rows, counts, total in seen:
        statuses = [row[1] for row in rows]
        assert counts == [total, *map(statuses.count, ("open", "active", "done"))]
    alice.driver.refresh()
    alice.settle()


def markup_stays_text(db, alice, bob):
    Select(alice.find("#add select")).select_by_value("Platform")
    alice.driver.execute_script("arguments[0].value = arguments[1]",
                                alice.find("#add input"), MARKUP)
    alice.find("#add input").send_keys(Keys.ENTER)
    until(lambda: alice.texts("#ticket h2") == [MARKUP])
    db.sql("UPDATE tickets SET body = %s WHERE title = %s", body := f"\n\ndata: {MARKUP}", MARKUP)
    db.sql("INSERT INTO members VALUES ('bob', %s)", MARKUP)
    db.sql("UPDATE people SET name = %s WHERE login = 'alice'", MARKUP)
    bob.desk.add(MARKUP, MARKUP + " again")
    until(lambda: MARKUP in bob.texts("#filter option"))
    bob.settle()
    bob.choose(db.value("SELECT id FROM tickets WHERE body = %s", body))
    assert bob.texts("#ticket > .body") == [body]
    assert bob.texts("#similar .title")[0] == MARKUP + " again"
    for page in alice, bob:
        page.settle()
        assert page.texts("main img, main script") == [] and page.driver.title == "Help desk"
    bob.picture("markup")


def big_keys_stay_apart(db, desk, alice, bob):
    first, second = (desk.add("Platform", "Twin", 2 ** 63 - n) for n in (1, 2))
    assert float(first) == float(second)
    alice.settle()
    alice.choose(second)
    alice.find("#move [value=done]").click()
    until(lambda: db.column("SELECT status FROM tickets WHERE title = 'Twin' ORDER BY id")
          == ["done", "open"])
    bob.settle()
    alice.find("#delete").click()
    until(lambda: db.column("SELECT id::text FROM tickets WHERE title = 'Twin'") == [first])
    bob.settle()


def filters(db, alice):
    alice.find("#filter [value=open]").click()
    Select(alice.find("#filter select")).select_by_value("Billing")
    alice.find("#filter [name=q]").send_keys("CARD")
    filter = dict(status="open", team="Billing", q="card")
    alice.settle(**filter)
    assert alice.texts("#count") == ["1 of 1 ticket"]
    db.sql("UPDATE tickets SET status = CASE status WHEN 'open' THEN 'done' ELSE 'open' END")
    alice.settle(**filter)
    assert alice.texts("#count") == ["3 of 3 tickets"]
    alice.driver.refresh()
    alice.settle()


def keyboard_and_phone(bob):
    bob.press(Keys.ESCAPE)
    bob.resize(375, 740)
    bob.settle()
    ids = bob.each("#tickets li", "e.dataset.id")
    bob.find("#add button").send_keys(Keys.TAB)
    for _ in range(3):
        bob.press(Keys.DOWN)
    bob.desk.add("Mobile", "Focus stays where it is")
    bob.settle()
    bob.picture("phone")
    bob.press(Keys.ENTER)
    until(lambda: bob.each(":focus", "e.id") == ["panel"])
    assert bob.texts("#ticket .id")[0].endswith(ids[3])
    assert bob.each("html, #panel", "e.scrollWidth - e.clientWidth") == [0, 0]
    bob.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", dict(
        features=[dict(name="prefers-color-scheme", value="dark")]))
    bob.picture("phone-panel")
    bob.press(Keys.ESCAPE)
    assert bob.each("li:has(:focus)", "e.dataset.id") == [ids[3]]
    assert not bob.find("#panel").is_displayed()


def interruptions(db, desk, relay, alice, bob):
    newest = max(db.subscribed())
    relay.cut()
    until(lambda: alice.texts("#state") == bob.texts("#state") == ["Reconnecting"])
    desk.add("Platform", "While the line was down")
    db.sql("DELETE FROM tickets WHERE title = 'Twin'")
    relay.up.set()
    alice.settle()
    bob.settle()
    assert max(db.subscribed()) <= newest  # so both resumed

    db.server.restart()
    db.reconnect()
    db.sql("DELETE FROM tickets WHERE title = 'While the line was down'")
    alice.settle()
    bob.settle()


def losing_access(db, alice, bob):
    alice.find("#more").click()
    alice.settle(2 * PAGE)
    alice.choose(id_of(db, "Customer charged twice at checkout"))
    db.sql("DELETE FROM members WHERE person = 'alice' AND team = 'Billing'")
    alice.settle(2 * PAGE)
    until(lambda: "Billing" not in alice.driver.page_source)
    assert "charged" not in alice.driver.page_source

    until(lambda: not any(bob.each("#tickets li", "e.getAnimations().length")))  # highlights fade
    bob.find("#sign-out").click()
    until(bob.find("#welcome").is_displayed)
    assert bob.texts("#tickets li") == []
    alice.settle(2 * PAGE)
