"""The files of `static/` as one script and one style sheet.

anywidget loads one module from a string, where relative imports fail. So each module becomes a
function that gives its exports. A module may use `import { a, b } from "./name.js"` and `export`
before a declaration, and no other form, and modules must not import in a cycle.
"""

import graphlib
import re
from importlib import resources

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:class|const|function) (\w+))", re.MULTILINE)
_ENTRY = """export default {
  render({ model, el }) {
    const withMount = (panel) => ({ ...panel, mount: modules[panel.name].mount });
    return modules.panel.start(model, el, model.get("_panels").map(withMount));
  },
};"""


def script() -> str:
    sources = _texts(".js")
    imports = {name: [used for _, used in _IMPORT.findall(text)] for name, text in sources.items()}
    parts = ["const modules = {};"]
    for name in graphlib.TopologicalSorter(imports).static_order():
        body = _IMPORT.sub(r"const \1 = modules.\2;", _EXPORT.sub("", sources[name]))
        exports = ", ".join(_EXPORT.findall(sources[name]))
        parts.append(f"modules.{name} = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();")
    return "\n".join([*parts, _ENTRY])


def style_sheet() -> str:
    sheets = _texts(".css")
    return "\n".join([sheets.pop("theme"), *sheets.values()])


def _texts(suffix: str) -> dict[str, str]:
    files = sorted(resources.files(__package__).joinpath("static").iterdir(), key=str)
    chosen = (file for file in files if file.name.endswith(suffix))
    return {file.name.removesuffix(suffix): file.read_text("utf-8") for file in chosen}
