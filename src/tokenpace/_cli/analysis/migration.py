"""Brings the lines of earlier log formats up to date."""

from ..._core import catalog

CHANGED_FIGURES = frozenset(
    (
        catalog.SESSION_TEXT_WAIT,
        catalog.SESSION_TIME_TO_FIRST_TEXT,
        catalog.SESSION_MODEL_TIME,
        catalog.SESSION_OTHER_TIME,
        catalog.SESSION_RETRY_TIME,
    )
)
"""Format 1 ended a session's wait at any call's first text, and counted a failover as model time. A line does not
hold enough to undo that, so these figures are read as they are, and are never compared across formats."""


def up_to_date(lines: str) -> str:
    """SQL for the rows of the query `lines` as the current format has them.

    The first logs of format 1 have no durations and no outcomes of waits: they give the wait under one name if it was
    answered, and under another if not. All of format 1 ended a spoken reply's wait at its transcript.
    """
    return f"""
        SELECT * EXCLUDE (unanswered_wait, session_unanswered_wait, session_time_to_first_token) REPLACE (
            greatest(
                coalesce(stream_wait, perceived_time_to_first_token, unanswered_wait),
                CASE WHEN format = 1 AND perceived_time_to_first_token IS NOT NULL
                    THEN overhead + retry_time + time_to_first_audio END
            ) AS stream_wait,
            CASE
                WHEN wait_outcome IS NOT NULL THEN wait_outcome
                WHEN perceived_time_to_first_token IS NOT NULL THEN 'token'
                WHEN unanswered_wait IS NOT NULL THEN outcome
            END AS wait_outcome,
            coalesce(
                duration,
                unanswered_wait,
                overhead + retry_time + provider_duration + if(gen_ai_request_stream = 'false', 0, consumer_lag)
            ) AS duration,
            coalesce(
                session_text_wait, session_time_to_first_text, session_time_to_first_token, session_unanswered_wait
            ) AS session_text_wait,
            coalesce(
                session_time_to_first_text, CASE WHEN session_text_wait IS NULL THEN session_time_to_first_token END
            ) AS session_time_to_first_text,
            CASE
                WHEN text_outcome IS NOT NULL THEN text_outcome
                WHEN coalesce(session_time_to_first_text, session_time_to_first_token) IS NOT NULL THEN 'token'
                WHEN session_unanswered_wait IS NOT NULL THEN if(error_type IS NULL, 'cancelled', 'error')
            END AS text_outcome
        )
        FROM ({lines})
    """
