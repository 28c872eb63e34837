"""An mpi4py program. mpi4py asks for MPI_THREAD_MULTIPLE, and receives objects by matched probe."""
from array import array
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
left, right = (rank - 1) % ranks, (rank + 1) % ranks


def check(holds, what):
    if not holds:
        print(f"rank {rank}: wrong {what}", flush=True)
        world.Abort(3)


def ring(tag):
    status = MPI.Status()
    send = world.isend({"from": rank, "text": "é" * 10**tag}, right, tag)
    got = world.recv(source=MPI.ANY_SOURCE, tag=tag, status=status)
    send.wait()
    return got == {"from": left, "text": "é" * 10**tag} and status.source == left


check(MPI.Query_thread() == MPI.THREAD_MULTIPLE, "thread level")
with ThreadPoolExecutor(4) as pool:
    check(all(pool.map(ring, range(7))), "objects in a ring")

check(world.alltoall([(rank, to) for to in range(ranks)]) == [(i, rank) for i in range(ranks)],
      "all-to-all")

sums = array("d", range(100_000))
world.Iallreduce(MPI.IN_PLACE, sums).Wait()
check(sums == array("d", range(0, 100_000 * ranks, ranks)), "sums")
