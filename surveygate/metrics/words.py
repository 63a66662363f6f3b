"""Word segmentation and special characters, in any script."""

import regex

_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LETTER_RUN = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED_SCRIPTS}]][[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED_SCRIPTS}\uFE0F\u20E3]]*"
# In scripts without spaces each letter counts as a word. That is approximate, but it changes when the text does.
_WORD = regex.compile(
    rf"[[{_UNSPACED_SCRIPTS}]&&[\p{{L}}\p{{N}}]]\p{{M}}*|{_LETTER_RUN}(?:['’\-‐‑\u200C\u200D]{_LETTER_RUN})*",
    regex.VERSION1,
)
_SPECIAL_CHARACTER = regex.compile(
    r"[^\p{L}\p{M}\p{N}\p{Zs}\p{P}\p{Sc}+=°\u200C\u200D]|[*_#\\\[\]{}•\uFE0F\u20E3]", regex.VERSION1
)
_HTML_ENTITY = regex.compile(r"&[a-z]{2,6};")
_ORDINARY_ASCII = bytes(code for code in range(128) if not _SPECIAL_CHARACTER.match(chr(code)))


def split_words(text: str) -> list[str]:
    return _WORD.findall(text)


def fold_case(word: str) -> str:
    return word.casefold().replace("’", "'")


def has_special_character(text: str) -> bool:
    # Most characters are ordinary ASCII, which `translate` deletes much faster than the regular expression skips it.
    other_text = text.encode(errors="surrogatepass").translate(None, _ORDINARY_ASCII).decode(errors="surrogatepass")
    return bool(_SPECIAL_CHARACTER.search(other_text) or _HTML_ENTITY.search(text))
