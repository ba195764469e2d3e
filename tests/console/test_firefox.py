"""The main paths in Firefox. Selenium drives it, since Playwright needs a patched build."""

import shutil

import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from callsheet.testing import call


class Firefox(webdriver.Firefox):
    def until(self, condition):
        wait = WebDriverWait(self, 30, 0.05, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def one(self, selector, text=""):
        """The first element that has the text, once there is one."""

        def find():
            found = self.find_elements(By.CSS_SELECTOR, selector)
            return next((element for element in found if text in element.text), None)

        return self.until(find)

    def press(self, label):
        self.one("button:not([aria-disabled])", label).click()

    def sign_in(self, url, key):
        self.get(url)
        self.one("#key").send_keys(key, Keys.ENTER)
        self.one(".sidebar")


@pytest.fixture(scope="module")
def firefox():
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program or not (driver := shutil.which("geckodriver")):
        pytest.skip("Firefox and geckodriver are not both on PATH.")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    options.set_preference("intl.accept_languages", "en-US")
    options.set_preference("network.dns.disabled", True)  # It has no business but with loopback.
    with Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.set_window_size(1280, 1000)
        yield browser


def test_asking_stopping_deciding_and_signing_out(site, firefox):
    answer = ("**It is**", site.gates["text"], " paid.")
    site.script(call("pay", account=12345678901234567891, amount=5), answer)
    firefox.sign_in(site.relay.url, "clerk-key")
    site.relay.lose_answer("POST")
    firefox.one("textarea").send_keys("Pay.", Keys.ENTER)
    firefox.one(".arguments", "12345678901234567891")
    firefox.press("Approve")
    firefox.one(".verdict", "Approved by ann · It ran.")
    site.relay.mend()
    firefox.one(".prose strong", "It is")
    site.gates["text"].set()
    firefox.one(".prose", "It is paid.")

    site.script(("Once upon", site.gates["never"], ""))
    firefox.one("[aria-label=Send]")
    firefox.one("textarea").send_keys("Tell a story.")
    firefox.refresh()
    firefox.one(".foot")
    firefox.one("textarea").send_keys(Keys.ENTER)
    firefox.one(".prose", "Once upon")
    firefox.press("Stop")
    firefox.one(".notice", "The run was stopped.")

    run = site.ask("Pay more.", call("pay", account=2, amount=5), "Not paid.")
    firefox.one("nav a", "Approvals").click()
    firefox.press("Deny")
    firefox.switch_to.active_element.send_keys("Too much.", Keys.ENTER)
    firefox.one(".verdict", "Denied by ann · Too much.")
    site.ann.await_status(run["id"], "done")
    assert site.effects == [(12345678901234567891, 5)]

    firefox.one("nav a", "Runs").click()
    firefox.one("a.run-row", "Pay.").click()
    firefox.one(".timeline", "Approved by ann")
    firefox.one("nav a", "Tools").click()
    firefox.one(".tool", "look_up")

    first = firefox.current_window_handle
    firefox.switch_to.new_window("tab")
    firefox.sign_in(site.relay.url, "clerk-key")
    firefox.one("[aria-label='Sign out']").click()
    firefox.one("#key")
    firefox.switch_to.window(first)
    firefox.one("#key")
    assert "#" not in firefox.current_url
