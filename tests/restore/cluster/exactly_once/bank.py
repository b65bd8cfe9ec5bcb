"""Eight workers each turn an order into a debit and a credit, in one transaction with its offset.

An auditor copies the orders without transactions, and commits after each acknowledgement. The argument is
the brokers.
"""

import random
import sys
import threading

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

WORKERS = 8
COMMON = {"bootstrap.servers": sys.argv[1], "log_level": 0, "topic.metadata.refresh.interval.ms": 1000}
READING = {"enable.auto.commit": False, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
QUICK = {"linger.ms": 0, "retry.backoff.ms": 5, "reconnect.backoff.max.ms": 500}


def transfer(number, consumer):
    producer = Producer(COMMON | QUICK | {"transactional.id": f"worker-{number}"})
    producer.init_transactions(60)
    consumer.assign([TopicPartition("orders", number)])
    while True:
        if (order := consumer.poll(1)) is None or order.error():
            continue
        for commit in [False] * (random.random() < 0.1) + [True]:
            producer.begin_transaction()
            for topic in ("debits", "credits"):
                producer.produce(topic, order.value(), partition=random.randrange(2))
            position = TopicPartition("orders", number, order.offset() + 1)
            producer.send_offsets_to_transaction([position], consumer.consumer_group_metadata(), 60)
            producer.flush(60)
            (producer.commit_transaction if commit else producer.abort_transaction)(60)


def audit(_, consumer):
    producer = Producer(COMMON | QUICK | {"enable.idempotence": True})
    consumer.assign([TopicPartition("orders", number) for number in range(WORKERS)])
    while True:
        if orders := [each for each in consumer.consume(20, 0.05) if not each.error()]:
            failures = []
            for order in orders:
                producer.produce(
                    "audit", order.value(), on_delivery=lambda error, _, f=failures: f.append(error)
                )
            if producer.flush(60) or any(failures):
                return
            consumer.commit(asynchronous=False)


def keep_running(work, number, group):
    while True:
        consumer = Consumer(COMMON | READING | {"group.id": group})
        try:
            work(number, consumer)
        except KafkaException as error:
            print(number, error, flush=True)
        consumer.close()


for worker in range(WORKERS):
    threading.Thread(target=keep_running, args=(transfer, worker, "bank")).start()
keep_running(audit, 0, "auditor")
