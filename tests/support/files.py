"""Reads the files that reports are downloaded as."""

import io
import shutil
import subprocess
import unicodedata
from zipfile import ZipFile

import pytest
from openpyxl import load_workbook


def pdf_text(content):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext (apt-get install poppler-utils)")
    done = subprocess.run(["pdftotext", "-layout", "-", "-"], input=content, capture_output=True, check=True)
    return unicodedata.normalize("NFKC", done.stdout.decode())


def pdf_words(content):
    """The text on one line, with one space between words."""
    return " ".join(pdf_text(content).split())


def sheets(content):
    """Each sheet's rows of values, by its title."""
    return {sheet.title: list(sheet.values) for sheet in load_workbook(io.BytesIO(content))}


def searchable_text(content):
    """All the text of a PDF, a text file, or each part of a ZIP file such as a workbook."""
    if content.startswith(b"%PDF"):
        return pdf_words(content)
    if content.startswith(b"PK"):
        with ZipFile(io.BytesIO(content)) as archive:
            parts = (f"{name}\n{searchable_text(archive.read(name))}" for name in archive.namelist())
            return "\n".join(parts)
    return content.decode("utf-8-sig", "replace")


def downloads_of(page):
    """The file name and bytes of each download that a page offers, by its button's key."""
    files = {}
    for button in (each for each in page.app.download_button if not each.disabled):
        url = button.proto.url or page._media.execute_deferred(button.proto.deferred_file_id)
        file = page._media._storage.get_file(url.rpartition("/")[2])
        files[button.key or button.label] = file.filename, file.content
    return files
