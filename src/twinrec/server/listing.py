"""From a request to its list. Plain requests that arrive together are ranked together."""

import asyncio
from typing import Any

import numpy as np

from twinrec.server.schemas import ListBody, ListQuery
from twinrec.server.watching import Served

_FEWEST_TOGETHER = 5  # Below this, a matrix product costs more than as many vector products.

Content = dict[str, Any]


class Listing:
    def __init__(self, served: Served) -> None:
        self._served = served
        self._waiting: dict[int, list[tuple[str, asyncio.Future[Content]]]] = {}  # By k.

    async def answer(self, request: ListQuery | ListBody) -> Content:
        options = {key: getattr(request, key) for key in request.model_fields_set - {"user"}}
        if isinstance(request, ListBody) or options.keys() - {"k"}:
            return self._contents([request.user], options)[0]
        loop = asyncio.get_running_loop()
        if request.k not in self._waiting:
            # After the requests that this turn of the loop has read. None waits for more.
            loop.call_soon(self._rank_waiting, request.k)
        future: asyncio.Future[Content] = loop.create_future()
        self._waiting.setdefault(request.k, []).append((request.user, future))
        return await future

    def _rank_waiting(self, k: int) -> None:
        users, futures = zip(*self._waiting.pop(k), strict=True)
        groups = [list(users)] if len(users) >= _FEWEST_TOGETHER else [[user] for user in users]
        try:
            contents = [each for group in groups for each in self._contents(group, {"k": k})]
            for future, content in zip(futures, contents, strict=True):
                if not future.done():
                    future.set_result(content)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)

    def _contents(self, users: list[Any], options: dict[str, Any]) -> list[Content]:
        model = self._served.model
        answer = model.answer(users, approximate=self._served.is_approximate(model), **options)
        lists, is_blank = answer.lists, answer.asked.people.is_blank.tolist()
        ids = model.item_ids.take(lists.items, "").to_list()
        rows = zip(ids, lists.ranks.tolist(), lists.scores.tolist(), strict=True)
        entries = [{"item_id": item, "rank": rank, "score": score} for item, rank, score in rows]
        if model.catalog is not None:
            for entry, title in zip(entries, model.titles(ids), strict=True):
                entry["title"] = title
        if any(is_blank) or model.placed is not None:
            for entry, source in zip(entries, model.sources(answer), strict=True):
                entry |= {} if source == "model" else {"source": source}
        starts = lists.rows.searchsorted(np.arange(len(users) + 1)).tolist()
        return [
            {
                "items": entries[starts[row] : starts[row + 1]],
                "source": "popular" if is_blank[row] else "model",
                "ignored": answer.ignored,
            }
            for row in range(len(users))
        ]
