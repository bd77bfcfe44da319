"""Names for the numbers in the records, spelled as the official tool prints them."""

from typing import SupportsInt

from msprof_py.parsers.ascend.layouts import NONE


class Names(dict[int, str]):
    def __call__(self, number: SupportsInt) -> str:
        return self.get(int(number), str(number))


def counted(words: str, first: int = 0) -> Names:
    """Consecutive numbers; `-` marks one with no name, and `~` a space."""
    return Names({number: word.replace("~", " ") for number, word in enumerate(words.split(), first) if word != "-"})


def _hccl(words: str) -> Names:
    return Names(counted(words) | {255: "RESERVED", NONE: "INVALID_TYPE"})


ACL, MODEL, NODE, COMMUNICATION, RUNTIME = 20000, 15000, 10000, 5500, 5000
LEVELS = Names(
    {ACL: "acl", MODEL: "model", NODE: "node", COMMUNICATION: "communication", RUNTIME: "runtime"}
    | {30000: "pytorch", 25000: "pta", 20500: "msproftx", 6000: "aicpu"}
)
USUAL_TYPES = {
    (RUNTIME, 27): "DYNAMIC_ENABLE",
    (RUNTIME, 28): "DYNAMIC_DISABLE",
    (COMMUNICATION, 0x10001): "master",
    (COMMUNICATION, 0x10002): "slave",
    **{(MODEL, number): name for number, name in counted("ModelExecute ModelLoad InputCopy OutputCopy", 1).items()},
}
USUAL_RUNTIME_TASKS = Names(
    counted("KERNEL_AICORE KERNEL_AICPU EVENT_RECORD EVENT_WAIT - MEMCPY_ASYNC MAINTENANCE")
    | counted("PROFILING_ENABLE PROFILING_DISABLE KERNEL_AIVEC", 64)
    | {13: "MODEL_EXECUTE", 50: "STARS_COMMON", 52: "FFTS_PLUS", 98: "FLIP_TASK"}
    | {108: "KERNEL_MIX_AIC", 109: "KERNEL_MIX_AIV"}
)
"""For a dump that has lost its type dictionary."""

OP_TASK_TYPES = counted(
    "AI_CORE AI_CPU AI_VECTOR_CORE WRITE_BACK MIX_AIC MIX_AIV FFTS_PLUS DSA_SQE DVPP COMMUNICATION FUSION INVALID"
)
_QUEUE_ENTRIES = (
    "AI_CORE AI_CPU AIV_SQE PLACE_HOLDER_SQE EVENT_RECORD_SQE EVENT_WAIT_SQE NOTIFY_RECORD_SQE NOTIFY_WAIT_SQE "
    "WRITE_VALUE_SQE "
)
HWTS_TYPES = counted(_QUEUE_ENTRIES + "SDMA_SQE MAX_SQE")
STARS_TYPES = counted(
    _QUEUE_ENTRIES + "VQ6_SQE TOF_SQE SDMA_SQE VPC_SQE JPEGE_SQE JPEGD_SQE DSA_SQE ROCCE_SQE PCIE_DMA_SQE "
    "HOST_CPU_SQE CDQM_SQE C_CORE_SQE"
)
SUBTASK_TYPES = counted(
    "AIC AIV - Notify~Wait Notify~Record Write~Value MIX_AIC MIX_AIV SDMA Data~Context Invalidate~Data~Context "
    "Writeback~Data~Context AI_CPU Load~Context - DSA"
)

DATA_TYPES = Names(
    counted(
        "FLOAT FLOAT16 INT8 INT32 UINT8 - INT16 UINT16 UINT32 INT64 UINT64 DOUBLE BOOL STRING DUAL_SUB_INT8 "
        "DUAL_SUB_UINT8 COMPLEX64 COMPLEX128 QINT8 QINT16 QINT32 QUINT8 QUINT16 RESOURCE STRING_REF DUAL DT_VARIANT "
        "DT_BF16 DT_UNDEFINED DT_INT4 DT_UINT1 DT_INT2 DT_UINT2 DT_COMPLEX32 DT_HIFLOAT8 DT_FLOAT8_E5M2 "
        "DT_FLOAT8_E4M3FN DT_FLOAT8_E8M0 DT_FLOAT6_E3M2 DT_FLOAT6_E2M3 DT_FLOAT4_E2M1 DT_FLOAT4_E1M2 DT_MAX"
    )
    | counted(
        "NUMBER_TYPE_BEGIN_ BOOL_ INT_ INT8_ INT16_ INT32_ INT64_ UINT_ UINT8_ UINT16_ UINT32_ UINT64_ FLOAT_ "
        "FLOAT16_ FLOAT32_ FLOAT64_ COMPLEX_ NUMBER_TYPE_END_",
        229,
    )
    | {NONE: "UNDEFINED"}
)
FORMATS = Names(
    counted(
        "NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 FRACTAL_DECONV_TRANSPOSE "
        "FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN "
        "NC1KHKWHWC0 BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE "
        "HASHTABLE_LOOKUP_OUTPUT HASHTABLE_LOOKUP_HITS C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0 "
        "FRACTAL_Z_3D CN NC DHWNC FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS "
        "FRACTAL_ZN_RNN END - NCL FRACTAL_Z_WINO C1HWC0 FRACTAL_NZ_C0_16 FRACTAL_NZ_C0_32 FRACTAL_NZ_C0_2 "
        "FRACTAL_NZ_C0_4 FRACTAL_NZ_C0_8 END"
    )
    | counted(
        "UNKNOWN_ DEFAULT_ NC1KHKWHWC0_ ND_ NCHW_ NHWC_ HWCN_ NC1HWC0_ FRAC_Z_ C1HWNCOC0_ FRAC_NZ_ NC1HWC0_C04_ "
        "FRACTAL_Z_C04_ NDHWC_ FRACTAL_ZN_LSTM_ FRACTAL_ZN_RNN_ ND_RNN_BIAS_ NDC1HWC0_ NCDHW_ FRACTAL_Z_3D_ DHWNC_ "
        "DHWCN_",
        200,
    )
    | {255: "MAX"}
)

HCCL_DATA_TYPES = _hccl(
    "INT8 INT16 INT32 FP16 FP32 INT64 UINT64 UINT8 UINT16 UINT32 FP64 BFP16 INT128 - HIF8 FP8E4M3 FP8E5M2 FP8E8M0"
)
HCCL_ELEMENT_BYTES = dict(enumerate((1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2, 16))) | dict.fromkeys(range(14, 18), 1)
HCCL_LINKS = _hccl("ON_CHIP HCCS PCIE ROCE SIO HCCS_SW STANDARD_ROCE UB UBoE")
HCCL_TRANSPORTS = _hccl("SDMA RDMA LOCAL UB ROCE")
HCCL_RDMA_TYPES = _hccl("RDMA_SEND_NOTIFY RDMA_SEND_PAYLOAD")


def tensor_format(number: int) -> str:
    sub_format = number >> 8 & 0xFFFF
    return "UNDEFINED" if number == NONE else FORMATS(number & 0xFF) + (f":{sub_format}" if sub_format else "")
