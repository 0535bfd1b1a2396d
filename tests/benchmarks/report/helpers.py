from selenium.webdriver.support.ui import WebDriverWait

MARKUP_TEXT = (
    "=1+1</script><script>document.title='run'</script><img src=x onerror=alert(1)>|$\\x$\ud83d"
)


def write_log(directory, episodes):
    (directory / "episodes.jsonl").write_text("".join(episode.to_line() for episode in episodes))
    return directory


def evaluate(browser, expression):
    return browser.execute_script(f"return {expression}")


def wait_for_text(browser, id, text):
    expression = f"document.getElementById('{id}').innerText.toWellFormed()"
    WebDriverWait(browser, 60, 0.02).until(lambda _: text in evaluate(browser, expression))
