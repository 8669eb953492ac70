"""The SASL users in a JAAS login file."""

import re
from pathlib import Path

from zabfast import ConfigError
from zabfast.zookeeper.config.properties import read_text

_STRING = r""" "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' """
_COMMENT = re.compile(rf"({_STRING}) | //[^\n]*+ | /\*.*?\*/", re.VERBOSE | re.DOTALL)
_WORD = r"[\w.$*-]++"
_OPTION = re.compile(rf"\s*+ ({_WORD}|{_STRING}) \s*+ = \s*+ ({_WORD}|{_STRING})", re.VERBOSE)
_MODULE = re.compile(
    rf"""\s*+ (?P<name>{_WORD}) \s++ (?i:required|requisite|sufficient|optional)
    (?P<options>(?:{_OPTION.pattern})*+) \s*+ ;""",
    re.VERBOSE,
)
_OPENING = re.compile(rf"\s*+ ({_WORD}|{_STRING}) \s*+ \{{", re.VERBOSE)
_CLOSING = re.compile(r"\s*+\}\s*+;\s*+")
_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


def read_users(path: Path, section: str) -> dict[str, str]:
    """The `user_NAME="password"` options of a section."""
    users = {}
    for module in _sections(path).get(section, []):
        if module["name"].endswith("Krb5LoginModule"):
            raise ConfigError(
                f"{str(path)!r} asks for Kerberos, which zabfast does not support. Use"
                " DigestLoginModule, or certificates and the x509 scheme"
            )
        for key, value in _OPTION.findall(module["options"]):
            if (name := _unquoted(key)).startswith("user_"):
                if "${" in value:
                    raise ConfigError(f"{name} in {str(path)!r} names a JVM property: write it out")
                users[name.removeprefix("user_")] = _unquoted(value)
    if not users:
        raise ConfigError(f'{str(path)!r} has no {section} section with user_NAME="password"')
    return users


def _sections(path: Path) -> dict[str, list[re.Match[str]]]:
    # A comment leaves its line breaks, so that an error names the right line.
    text = _COMMENT.sub(
        lambda found: found[1] or " " + "\n" * found[0].count("\n"), read_text(path)
    )
    sections: dict[str, list[re.Match[str]]] = {}
    at, end = 0, len(text.rstrip())
    while at < end:
        closing = None
        if opening := _OPENING.match(text, at):
            modules, at = sections.setdefault(_unquoted(opening[1]), []), opening.end()
            while module := _MODULE.match(text, at):
                modules.append(module)
                at = module.end()
            closing = _CLOSING.match(text, at)
        if closing is None:
            line = text.count("\n", 0, len(text) - len(text[at:].lstrip())) + 1
            raise ConfigError(
                f"{str(path)!r} is not a JAAS file from line {line} on. A section is like"
                ' Server { DigestLoginModule required user_NAME="password"; };'
            )
        at = closing.end()
    return sections


def _unquoted(word: str) -> str:
    if word[0] not in "\"'":
        return word
    return re.sub(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)", _escaped, word[1:-1], flags=re.DOTALL)


def _escaped(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code, 8)) if code[0] in "01234567" else _ESCAPES.get(code, code)
