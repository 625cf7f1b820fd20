"""`drumlin` with a non-atomic commit that writes positions first. The audit must detect the loss."""

import asyncio

from drumlin.service.adapters.redis.store import RedisStore
from drumlin.service.cli import main
from drumlin.service.core.ports import Table, Transaction

commit_atomically = RedisStore.commit


async def commit_in_two_steps(store: RedisStore, model: str, transaction: Transaction) -> bool:
    positions = [entry for entry in transaction.write if entry.table is Table.POSITIONS]
    if positions:
        await commit_atomically(store, model, Transaction(write=positions))
        await asyncio.sleep(2)
    return await commit_atomically(store, model, transaction)


if __name__ == "__main__":
    RedisStore.commit = commit_in_two_steps  # type: ignore[method-assign, assignment]
    main()
