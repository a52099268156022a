"""A turn stores only what its recording adds to those of the turns before it."""

from collections.abc import Iterable

from deephost.types.recording import Recording, Thread


class RecordingSum:
    """Accumulates the recordings of a branch's turns."""

    def __init__(self, parts: Iterable[Recording | None] = ()) -> None:
        self._threads: dict[str, Thread] = {}
        self._texts: dict[str, str] = {}
        for part in parts:
            self.add(part)

    @property
    def total(self) -> Recording:
        return Recording(threads=self._threads, texts=self._texts)

    def add(self, part: Recording | None) -> None:
        if part is None:
            return
        self._texts.update(part.texts)
        for key, new in part.threads.items():
            old = self._threads.get(key) or Thread(agent=new.agent)
            self._threads[key] = Thread(
                agent=new.agent,
                prompts=[*old.prompts, *new.prompts],
                discarded=[*old.discarded, *new.discarded],
                messages=[*old.messages[: new.keep], *new.messages],
            )

    def additions_in(self, turn: Recording | None) -> Recording | None:
        """Return what a turn's recording adds to the total. For most turns that is None."""
        if turn is None:
            return None
        threads = {key: _additions(self._threads.get(key), thread) for key, thread in turn.threads.items()}
        threads = {
            key: new
            for key, new in threads.items()
            if new.prompts or new.discarded or new.keep or new.messages
        }
        texts = {key: text for key, text in turn.texts.items() if key not in self._texts}
        return Recording(threads=threads, texts=texts) if threads else None


def _additions(old: Thread | None, new: Thread) -> Thread:
    if old is None:
        return new
    repeated = bool(old.prompts and new.prompts and old.prompts[-1].says_the_same_as(new.prompts[0]))
    keep = min(len(old.messages), len(new.messages))  # A subagent that goes on after an approval only adds.
    return new.model_copy(
        update={"prompts": new.prompts[repeated:], "keep": keep, "messages": new.messages[keep:]}
    )
