"""MkDocs hooks: the README and the changelog become pages, and links to other files of the repository become text."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS_DIRECTORY = Path(__file__).parents[1].resolve()
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "DEVELOPERS.md": "developers.md"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages of the repository's root, with their links made relative to docs/."""
    for name, page_name in ROOT_PAGES.items():
        text = (DOCS_DIRECTORY.parent / name).read_text(encoding="utf-8")
        text = re.sub(r"\]\((?!https?:|#)", "](../", text).replace("](../docs/", "](")
        files.append(File.generated(config, page_name, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Redirect links to the root's pages, and unlink every other target outside docs/."""
    page_directory = (DOCS_DIRECTORY / page.file.src_uri).parent

    def rewrite_link(match: re.Match) -> str:
        target = (page_directory / match[2]).resolve()
        if target.is_relative_to(DOCS_DIRECTORY):
            return match[0]
        if target.name not in ROOT_PAGES:
            return match[1]
        path = (DOCS_DIRECTORY / ROOT_PAGES[target.name]).relative_to(page_directory, walk_up=True)
        return f"[{match[1]}]({path.as_posix()}{match[3] or ''})"

    return re.sub(r"\[([^\]]+)\]\((\.\./[^)#]+)(#[^)]*)?\)", rewrite_link, markdown)
