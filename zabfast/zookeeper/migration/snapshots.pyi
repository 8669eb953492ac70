from zabfast.zookeeper.migration.draft import Draft
from zabfast.zookeeper.migration.window import Window

def read_snapshot(window: Window, draft: Draft) -> None: ...
