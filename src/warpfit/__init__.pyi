# Every public name. `__init__.py` reads this file, and imports each name when it is first used.

from . import matrix as matrix, random as random
from .checking.subjects import check as check
from .compat.patching import Patch as Patch, patch as patch
from .derived.operators import Operator as Operator, Plan as Plan, operator as operator
from .derived.portable import (
    coalesced as coalesced,
    dtype_of as dtype_of,
    is_constant as is_constant,
    moveaxis as moveaxis,
    ravel as ravel,
    unit_axis as unit_axis,
)
from .derived.results import Result as Result
from .errors import (
    ArgumentError as ArgumentError,
    ArgumentTypeError as ArgumentTypeError,
    CheckError as CheckError,
    CompileError as CompileError,
    Error as Error,
    FitError as FitError,
    FitWarning as FitWarning,
    OutOfMemoryError as OutOfMemoryError,
    TargetError as TargetError,
)
from .fusion.functions import Fused as Fused, compute as compute, fuse as fuse
from .fusion.reductions import max as max, mean as mean, min as min, sum as sum
from .ir.types import (
    DType as DType,
    bfloat16 as bfloat16,
    bool_ as bool_,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from .jit.functions import Kernel as Kernel, Program as Program, kernel as kernel, program as program
from .jit.targets import target as target
from .language.definitions import (
    Array as Array,
    Bool as Bool,
    Const as Const,
    Float as Float,
    Int as Int,
    Number as Number,
    Vector as Vector,
)
from .language.launches import at_most as at_most
from .language.maths import (
    acos as acos,
    add_n as add_n,
    asin as asin,
    atan as atan,
    atan2 as atan2,
    bitcast as bitcast,
    ceil as ceil,
    ceil_div as ceil_div,
    clip as clip,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    erf as erf,
    erfc as erfc,
    exp as exp,
    exp2 as exp2,
    expm1 as expm1,
    floor as floor,
    fma as fma,
    fmod as fmod,
    gamma as gamma,
    hypot as hypot,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    leading_zeros as leading_zeros,
    lgamma as lgamma,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    maximum as maximum,
    minimum as minimum,
    popcount as popcount,
    relu as relu,
    rint as rint,
    rsqrt as rsqrt,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    stop_gradient as stop_gradient,
    tan as tan,
    tanh as tanh,
    trailing_zeros as trailing_zeros,
    trunc as trunc,
    vector as vector,
    where as where,
)
from .language.memory import (
    atomic_add as atomic_add,
    atomic_and as atomic_and,
    atomic_cas as atomic_cas,
    atomic_exchange as atomic_exchange,
    atomic_max as atomic_max,
    atomic_min as atomic_min,
    atomic_or as atomic_or,
    atomic_xor as atomic_xor,
    copy_async as copy_async,
    load as load,
    local as local,
    may_overlap as may_overlap,
    scratch as scratch,
    shared as shared,
    store as store,
    wait_for_copies as wait_for_copies,
)
from .language.natives import native as native
from .language.threads import (
    ballot as ballot,
    barrier as barrier,
    block_dim as block_dim,
    block_idx as block_idx,
    fence as fence,
    grid as grid,
    grid_barrier as grid_barrier,
    grid_dim as grid_dim,
    lane_idx as lane_idx,
    shuffle as shuffle,
    shuffle_down as shuffle_down,
    shuffle_up as shuffle_up,
    shuffle_xor as shuffle_xor,
    this_chip as this_chip,
    thread_idx as thread_idx,
    unroll as unroll,
    warp_barrier as warp_barrier,
    warp_idx as warp_idx,
    warp_match as warp_match,
    warp_max as warp_max,
    warp_min as warp_min,
    warp_size as warp_size,
    warp_sum as warp_sum,
)
from .ops.bitonic import block_sort as block_sort
from .ops.block import (
    block_reduce as block_reduce,
    block_scan as block_scan,
    warp_count as warp_count,
    widest_block as widest_block,
)
from .ops.copies import block_copy_async as block_copy_async
from .ops.device.lookback import take_ticket as take_ticket
from .ops.geometry import cross as cross, dot as dot, norm as norm
from .ops.keys import order_key as order_key
from .ops.reductions import (
    argmax as argmax,
    argmin as argmin,
    reduce as reduce,
)
from .ops.scans import cumsum as cumsum, scan as scan
from .ops.selections import (
    compress as compress,
    compress_padded as compress_padded,
    flatnonzero as flatnonzero,
    flatnonzero_padded as flatnonzero_padded,
)
from .ops.sorts import argsort as argsort, sort as sort, sort_pairs as sort_pairs, topk as topk
from .ops.swizzled import shared_tiles as shared_tiles
from .ops.warp import lanes_below as lanes_below, warp_reduce as warp_reduce, warp_scan as warp_scan
from .plan import (
    Chip as Chip,
    Resources as Resources,
    best_block as best_block,
    chip as chip,
    launch_config as launch_config,
    occupancy as occupancy,
)
from .tuning.autotune import autotune as autotune
from .vision.attention import deformable_attention as deformable_attention
from .vision.masks import assemble_masks as assemble_masks, paste_masks as paste_masks
from .vision.merging import merge_boxes as merge_boxes, merge_boxes_padded as merge_boxes_padded
from .vision.multiclass import multiclass_nms as multiclass_nms
from .vision.nms import (
    batched_nms as batched_nms,
    mask_nms as mask_nms,
    mask_nms_padded as mask_nms_padded,
    nms as nms,
    nms_padded as nms_padded,
    suppress as suppress,
    suppress_padded as suppress_padded,
)
from .vision.pairs import box_iou as box_iou
from .vision.roi import (
    pyramid_roi_align as pyramid_roi_align,
    roi_align as roi_align,
    roi_align_rotated as roi_align_rotated,
)
from .vision.soft import soft_nms as soft_nms, soft_nms_padded as soft_nms_padded
