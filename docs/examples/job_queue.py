from zabfast import BlockingNode, Config, Replicated, command


class Jobs(Replicated):
    waiting: list[str] = []

    @command
    def put(self, job: str) -> None:
        self.waiting.append(job)

    @command
    def take(self) -> str | None:
        return self.waiting.pop(0) if self.waiting else None


voters = {1: "127.0.0.1:7001", 2: "127.0.0.1:7002", 3: "127.0.0.1:7003"}  # usually one a host
a, b, c = (BlockingNode(Config(id, f"data/{id}", voters), Jobs()) for id in voters)
with a, b, c:
    a.call(Jobs.put, "resize cat.png")  # returns once a majority has it on disk
    print(b.call(Jobs.take))  # any node takes any call
