"""Gathers what `coevo show --json` prints, which the viewer also serves."""

from archive.episodes import Episode
from archive.records import Attempt
from coevo import views
from coevo.inspection.reader import Reader
from coevo.reporting.fields import summarise


def attempt_json(run: Reader, attempt: Attempt) -> dict[str, object]:
    exchanges = run.dialogue(attempt.id)
    return dict(summarise(attempt, run.judged_by)) | {
        "brief": exchanges[0].sent[0]["content"] if exchanges else None,
        "reply": exchanges[-1].reply if exchanges else None,
        "dialogue": exchanges,
        "files": run.harness(attempt.id).files if attempt.pairing else None,
    }


def episode_json(run: Reader, episode: Episode, *, steps: bool = False) -> dict[str, object]:
    """Return an episode with its task, but without token ids or the task's `private` fields."""
    token_ids = {"__all__": {"sampled"}}
    fields = views.Episode.model_validate(episode).model_dump(
        exclude={"steps": token_ids if steps else True, "judgement": {"calls": token_ids}}
    )
    task = views.Task.model_validate(run.task(episode)).model_dump(
        exclude={"private"} if steps else {"private", "inputs"}
    )
    return fields | {"task": {"id": episode.task, **task}, "tokens": episode.tokens}
