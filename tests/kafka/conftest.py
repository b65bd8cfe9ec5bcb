from tests.support.secured_kafka import secured_kafka

__all__ = ["secured_kafka"]
