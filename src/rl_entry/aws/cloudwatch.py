"""Read a log in CloudWatch as it grows, giving each line once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rl_entry.aws.account import Account, AwsError
from rl_entry.core.errors import one_line


@dataclass
class _Position:
    """How far one log stream has been read."""

    token: str | None = None
    start_time: int = 0  # the one that the token belongs with
    # Tokens expire after a day. Reading then goes on from the last event's time.
    last_time: int = 0
    given_at_last_time: int = 0
    to_skip: int = 0


class CloudWatchLog:
    """The streams of a log group whose names start with `prefix`.

    A job has a stream for each host, and another each time that a spot job starts again.
    """

    def __init__(self, account: Account, group: str, prefix: str = "") -> None:
        self._account, self._group = account, group
        self._prefix = {"logStreamNamePrefix": prefix} if prefix else {}
        self._positions: dict[str, _Position] = {}

    def new_lines(self) -> Iterator[str]:
        """Yield the lines that no earlier call has yielded, stream by stream."""
        for stream in self._streams():
            for message in self._messages(stream, self._positions.setdefault(stream, _Position())):
                yield from map(one_line, message.splitlines())

    def _streams(self) -> list[str]:
        try:
            with self._account.using("logs:DescribeLogStreams", "reading the log") as logs:
                paginator = logs.get_paginator("describe_log_streams")
                pages = paginator.paginate(logGroupName=self._group, **self._prefix)
                return list(pages.search("logStreams[].logStreamName"))
        except AwsError as error:
            if not error.is_absent:  # the group comes with its first line
                raise
            return []

    def _messages(self, stream: str, position: _Position) -> Iterator[str]:
        """Yield a stream's events from `position` on, and move `position` past each."""
        while True:
            page = self._page(stream, position)
            for event in page["events"]:
                if event["timestamp"] != position.last_time:
                    position.last_time = event["timestamp"]
                    position.given_at_last_time = position.to_skip = 0
                if position.to_skip:
                    position.to_skip -= 1
                    continue
                position.given_at_last_time += 1
                yield event["message"]
            if page["nextForwardToken"] == position.token:  # a page may be empty before the end
                return
            position.token = page["nextForwardToken"]

    def _page(self, stream: str, position: _Position) -> Any:
        """Fetch the next page. If its token has expired, go on from the last event's time."""
        try:
            with self._account.using("logs:GetLogEvents", "reading the log") as logs:
                return logs.get_log_events(
                    logGroupName=self._group,
                    logStreamName=stream,
                    startFromHead=True,
                    startTime=position.start_time,
                    **({"nextToken": position.token} if position.token else {}),
                )
        except AwsError as error:
            if not (position.token and error.code == "InvalidParameterException"):
                raise
        position.token, position.start_time = None, position.last_time
        position.to_skip = position.given_at_last_time
        return self._page(stream, position)
