"""What verification gives back."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["verified", "differs", "damaged", "unverifiable", "ungated"]


@dataclass(frozen=True)
class Finding:
    """The verdict on one claim of a stamp, or on a commit that has no stamp.

    Attributes:
        snapshot_id: The commit.
        verdict: "verified"; "differs" if the lake contradicts the stamp; "damaged" for a lost or
            changed file, or wrong statistics; "unverifiable" if the check can't be repeated; or
            "ungated".
        about: What was verified.
        subject: The check or the table.
        note: The explanation.
        stamped, counted: The count in the stamp, and the count that was found.
    """

    snapshot_id: int
    verdict: Verdict
    about: Literal["check", "stamp", "digest", "files", "bounds", "seal", "commit"]
    subject: str | None = None
    note: str | None = None
    stamped: int | None = None
    counted: int | None = None

    def __str__(self) -> str:
        what = " ".join(filter(None, (self.about, self.subject)))
        note = f". {self.note}" if self.note else ""
        return f"snapshot {self.snapshot_id}, {what}: {self.verdict}{note}"


@dataclass(frozen=True)
class Verification:
    """What `Lake.verify` found. Print it, or iterate over its findings.

    Attributes:
        findings: Every finding, oldest first.
    """

    findings: tuple[Finding, ...]

    @property
    def problems(self) -> tuple[Finding, ...]:
        """Where the lake contradicts a stamp, has lost data, or hides some from its readers."""
        return tuple(f for f in self.findings if f.verdict in ("differs", "damaged"))

    @property
    def counts(self) -> Counter[Verdict]:
        """The number of findings for each verdict."""
        return Counter(finding.verdict for finding in self.findings)

    @property
    def status(self) -> Literal["verified", "incomplete", "failed"]:
        """The overall outcome: "verified", "incomplete" or "failed".

        It is "failed" if there are `problems`, and "incomplete" if not all could be confirmed.
        """
        if self.problems:
            return "failed"
        return "verified" if self.counts.keys() == {"verified"} else "incomplete"

    @property
    def summary(self) -> str:
        """The status and the counts, in one line."""
        counts = ", ".join(f"{n:,} {verdict}" for verdict, n in self.counts.most_common())
        return f"{self.status}: {counts or 'nothing to verify'}"

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __str__(self) -> str:
        return "\n".join([self.summary, *(f"- {f}" for f in self if f.verdict != "verified")])
