import asyncio
import gc

from aiokafka.errors import KafkaConnectionError

from drumlin.service.cli.terminal import configure_logging


def test_failed_background_task_is_logged_but_not_an_abandoned_kafka_future(drumlin, capfd):
    async def raise_error():
        raise ZeroDivisionError("in the background")

    async def abandon_failures():
        asyncio.get_running_loop().create_future().set_exception(KafkaConnectionError("broker is down"))
        await asyncio.wait([asyncio.create_task(raise_error())])

    configure_logging()
    asyncio.run(abandon_failures())
    gc.collect()
    stderr = capfd.readouterr().err
    assert "ZeroDivisionError: in the background" in stderr
    assert "broker is down" not in stderr
