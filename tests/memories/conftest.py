from tests.store.conftest import connect, sqlite_url, store, url

__all__ = ["connect", "sqlite_url", "store", "url"]
