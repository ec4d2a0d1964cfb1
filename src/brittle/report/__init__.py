"""A run folder becomes HTML, figures and CSV."""


def warm_up() -> None:
    """Do the slow part of a first report now: its imports, fonts and template.

    Matplotlib's settings are global, so this must not run in one thread while another draws.
    """
    from brittle.report import figures, page

    figures.load_fonts()
    page.template()
