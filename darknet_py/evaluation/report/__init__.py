"""`detector map --report`: an analysis as one page, which holds its own data, pictures, style and script."""

from darknet_py.evaluation.report.page import page_path, write_report

__all__ = ["page_path", "write_report"]
