"""The words that people write for yes, no, a split, a finding and the like."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from workloads.cohort.case import Split
from workloads.cohort.centre import Centre, LabelSheet
from workloads.cohort.radiograph.selection import view_in
from workloads.cohort.sheets.faults import MOST_FAULTS, Faults
from workloads.errors import InputError, suggestion

# Only joins that follow a letter and lead on are dropped, so `-1` and `nodule -` keep their meaning.
NEEDLESS = re.compile(r"(?<=[^\W\d_])([\s_.-]+(?=\w)|\.$)|(?<=\d)([.,]0+)?(e\+?0+)?$")
PADDING = " \t\xa0'\""


def plain(text: str) -> str:
    """Lower case, with full-width letters and the typographer's minus made ordinary."""
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").casefold().strip()


def fold(text: str) -> str:
    """One spelling for `Pleural Effusion`, `pleural_effusion` and `PleuralEffusion`, or for 1 and 1.0."""
    return NEEDLESS.sub("", plain(text))


def _words(listed: str) -> frozenset[str]:
    return frozenset(map(fold, listed.split()))


YES = _words("1 +1 + (+) yes y true t present positive pos 예 네 유 있음 양성 참 ✓ ✔")
NO = _words("0 -0 (-) no n false f absent negative neg none 아니오 아니요 무 없음 음성 거짓")
UNCERTAIN = _words(
    "-1 ? ± +/- u uncertain unknown unsure equivocal indeterminate possible suspected suspicious questionable "
    "doubtful n/a 불확실 모름 미상 의심"
)
EMPTY = _words("na nan null <na> \\n") | {""}  # as R, pandas and databases write an empty cell
NORMAL = _words("normal no_finding no_findings none negative 정상 없음 이상_없음 소견_없음")
TOTALS = _words("total totals grand_total subtotal sum count mean average 합계 총계 소계 계 평균")
# Alone, X may be a tick and a dash may be a blank. Beside their opposites they can only mean no.
PAIRS = (("o", "x"), ("○", "x"), ("○", "\N{MULTIPLICATION SIGN}"), ("+", "-"))

_SPLIT_WORDS: dict[Split, str] = {
    "train": "train training 학습 훈련",
    "validation": "validation val valid validate dev development tune tuning 검증 튜닝",
    "test": "test testing holdout held_out 테스트 시험",
}
SPLITS = {word: split for split, listed in _SPLIT_WORDS.items() for word in _words(listed)}
_SEX_WORDS = {"F": "f female woman 여 여자 여성", "M": "m male man 남 남자 남성", "O": "o other 기타"}
SEXES = {word: sex for sex, listed in _SEX_WORDS.items() for word in _words(listed)}
LATERAL = "lateral"  # or any other view that is not frontal
PERHAPS_LATERAL = "perhaps lateral"  # one image of its examination is, and only their tags could say which


def truth_words(sheet: LabelSheet, used: set[str]) -> dict[str, bool | None]:
    """The meaning of each folded value, in a sheet whose label cells hold the values `used`."""
    meanings: dict[str, bool | None] = {}
    for yes, no in PAIRS:
        if {yes, no} <= used:
            meanings |= {yes: True, no: False}
    declared = ((sheet.present, True), (sheet.absent, False), (sheet.uncertain, None))
    no_words = NO - {"none"} if used & {"0", "false"} else NO  # beside those, None is how Python writes a gap
    for words, meaning in ((YES, True), (no_words, False), (UNCERTAIN, None), *declared):
        meanings |= dict.fromkeys(map(fold, words), meaning)
    return meanings


def view_named(text: str) -> str | None:
    """PA, AP or LATERAL, in any of the words that a DICOM tag may use."""
    view = view_in(plain(text).upper())
    return LATERAL if view == "other" or fold(text) == "l" else view


def person(patient: str) -> str:
    """One spelling for p7 and P7, or for 0007 and the 7 that a spreadsheet leaves of it."""
    return patient.casefold().lstrip("0") or patient[:1]


def age_in_years(text: str) -> int | None:
    """From 57, 57.5, 057Y, 018M or 57세. Ages from 90 are rare enough to identify, so all are 90."""
    found = re.fullmatch(r"(\d{1,3}(?:[.,]\d+)?(?:e\+0\d)?)\s*(y|yrs?|years?|세|\+|m|w|d)?", plain(text))
    if not found:
        return None
    years = int(float(found[1].replace(",", "."))) // {"m": 12, "w": 52, "d": 365}.get(found[2], 1)
    return min(years, 90) if years <= 125 else None


@dataclass(frozen=True)
class Vocabulary:
    """A centre's words for the study's findings."""

    findings: tuple[str, ...]
    meanings: Mapping[str, tuple[int, ...]]  # a folded word's places in `findings`; none if it is ignored
    spellings: Mapping[str, str]  # each folded word as the study file has it
    normal: frozenset[str]  # folded words that mean no finding at all
    unlabelled: frozenset[int]
    named: frozenset[int]  # the findings that the study file gives this centre's words for

    @staticmethod
    def of(name: str, centre: Centre, findings: Sequence[str]) -> "Vocabulary":
        for key, given in (("names", centre.names), ("unlabelled", centre.unlabelled)):
            for finding in (finding for finding in given if finding not in findings):
                raise InputError(
                    f"centres.{name}.{key}: {finding!r} is not one of the study's findings. "
                    + suggestion(finding, findings)
                )
        named = [(word, findings.index(finding)) for finding, words in centre.names.items() for word in words]
        meanings: dict[str, tuple[int, ...]] = {}
        for word, place in named:
            meanings[fold(word)] = (*meanings.get(fold(word), ()), place)
        for place, finding in enumerate(findings):
            meanings.setdefault(fold(finding), (place,))
        for word in centre.ignore:
            if meanings.setdefault(fold(word), ()):
                raise InputError(f"centres.{name}.ignore: {word!r} also names a finding. Keep one of the two.")
        return Vocabulary(
            findings=tuple(findings),
            meanings=meanings,
            spellings={fold(word): word for word in (*findings, *(word for word, _ in named), *centre.ignore)},
            normal=frozenset(word for word in (*NORMAL, *map(fold, centre.labels.absent)) if not meanings.get(word)),
            unlabelled=frozenset(map(findings.index, centre.unlabelled)),
            named=frozenset(map(findings.index, centre.names)),
        )

    def words_in(self, cell: str) -> list[str]:
        """The items of `a|b`, `a; b`, `a, b` or `['a', 'b']`. A named word may hold a comma."""
        if fold(cell) in self.meanings:
            return [cell]
        words = []
        for item in re.split(r"[|;\r\n]", cell.strip("[]{}")):
            pieces = [item] if fold(item.strip(PADDING)) in self.meanings else re.split(r"[,、]|' '", item)
            words += [piece.strip(PADDING) for piece in pieces]
        return [word for word in words if word]

    def places(self, word: str, rows: Iterable[int], faults: Faults) -> tuple[int, ...]:
        """The findings that a word names. An ignored word, or one for normal, names none."""
        if (folded := fold(word)) in self.meanings or folded in self.normal:
            return self.meanings.get(folded, ())
        near = []
        if len(faults.rows_by_cause) < MOST_FAULTS:  # the search is slow, and later faults are not shown
            near = get_close_matches(folded[:100], self.spellings, n=1, cutoff=0.75)
        hint = f" Did you mean {self.spellings[near[0]]!r}?" if near else ""
        faults.add(
            f"{faults.quoted(word)} is not a known finding.{hint} Mend it, or list it under `names` or `ignore`.",
            rows,
        )
        return ()
