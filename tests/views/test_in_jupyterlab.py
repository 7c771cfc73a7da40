from support.jupyterlab import jupyterlab, notebook_of

FAULTY = """%%tfrun
from nbtfdbg import tf
x = tf.placeholder(tf.float32, [2], name="x")
loss = tf.reduce_sum(tf.log(x))  # <img src=x onerror="alert(1)"> $a$
for value in (3, 2, 0):
    tf.Session().run(loss, {x: [1, value]})
"""
HEALTHY = "%%tfrun\ntf.Session().run(loss, {x: [1, 2]});"
STYLES = "card => [card, ...card.querySelectorAll('*')].map(each => each.style.cssText)"
BRIGHTNESS = "card => Number(getComputedStyle(card).color.match(/\\d+/)[0])"


def test_the_card_shows_in_both_themes_and_survives_an_untrusted_reopening(chromium):
    with jupyterlab(chromium) as lab:
        tab = lab.open(notebook_of("%load_ext nbtfdbg", FAULTY, HEALTHY))
        tab.run_all()
        faulty, healthy = (tab.page.locator(".nbtfdbg-card").nth(n) for n in range(2))
        text, styles = faulty.inner_text(), faulty.evaluate(STYLES)
        assert "FAILED at step 2 of 3" in text and "In[2]:4" in text
        assert '<img src=x onerror="alert(1)"> $a$' in text
        assert "HEALTHY" in healthy.inner_text() and healthy.bounding_box()["height"] < 60
        assert faulty.evaluate(BRIGHTNESS) < 100

        saved = tab.contents()
        for cell in saved.cells:
            cell.metadata.pop("trusted", None)
        reopened = lab.open(saved)
        reopened.set_theme("dark")
        card = reopened.page.locator(
            ".jp-OutputArea-output:not(.jp-mod-trusted) .nbtfdbg-card"
        ).first
        assert card.inner_text() == text and card.evaluate(STYLES) == styles
        assert card.locator("img").evaluate("image => image.naturalWidth") > 0
        assert card.evaluate(BRIGHTNESS) > 200
        assert tab.errors == reopened.errors == []
