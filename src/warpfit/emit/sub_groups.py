"""What OpenCL 1.2 lacks, as each family spells it: three warp operations that build the rest, and a fence."""

from typing import NamedTuple


class SubGroups(NamedTuple):
    shuffle: str  # a function body: the `word` of the lane `source`
    ballot: dict[int, str]  # likewise of `vote`, by the bits in the result
    barrier: str
    device_fence: str


SUB_GROUPS = {
    "khronos": SubGroups(
        shuffle="return sub_group_shuffle(word, source);",
        ballot={32: "return sub_group_ballot(vote).x;", 64: "return as_ulong(sub_group_ballot(vote).xy);"},
        barrier="sub_group_barrier({fences})",
        device_fence="atomic_work_item_fence({fences}, memory_order_seq_cst, memory_scope_device)",
    ),
    "amdgcn": SubGroups(
        shuffle="return __builtin_amdgcn_ds_bpermute(source << 2, word);",
        ballot={bits: f"return __builtin_amdgcn_ballot_w{bits}(vote);" for bits in (32, 64)},
        barrier='(__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "wavefront"), __builtin_amdgcn_wave_barrier())',
        device_fence='__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent")',
    ),
    "ptx": SubGroups(
        shuffle="""
uint theirs;
__asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(theirs) : "r"(word), "r"(source));
return theirs;""",
        ballot={
            32: """
uint votes;
__asm__ volatile("{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1; }"
                 : "=r"(votes) : "r"((uint)vote));
return votes;"""
        },
        barrier='__asm__ volatile("bar.warp.sync -1;" ::: "memory")',
        device_fence='__asm__ volatile("membar.gl;" ::: "memory")',
    ),
}
