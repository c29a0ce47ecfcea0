"""Fills torch.compile's disk cache on several cores, since one workload after another would take minutes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed

from tqdm import tqdm

import warpfold as wf
from benchmarks.libraries import match_threads
from benchmarks.measure import bind


def precompile(cases, device):
    """Only saves time: whatever fails here is compiled again, and reported, when its turn comes."""
    workers = min(wf.get_num_threads() * 3 // 4, len(cases) // 2, 12)
    if workers < 2:
        return
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    with ProcessPoolExecutor(workers, context, initializer=match_threads) as pool:
        jobs = [pool.submit(_compile, case, device) for case in cases]
        for _ in tqdm(as_completed(jobs), f"torch.compile in {workers} processes", len(jobs)):
            pass


def _compile(case, device):
    workload = case.build(device)
    if peer := workload.peers.get("torch.compile"):
        bind(peer, workload, workload.input.create(device)).call()
