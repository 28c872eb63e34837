/* Builds of libpsm2 with CUDA. The functions with no comment are those of struct fcx_psm_ops. */
#ifndef FCX_PSM_GPU_H
#define FCX_PSM_GPU_H

#include "psm/psm.h"

/* Whether the libpsm2 that is loaded is one, even if PSM2_CUDA is not set. */
bool fcx_psm2_is_cuda_build(void);
void fcx_psm2_describe_gpu(struct fcx_fabric *fabric, uint64_t features);
int fcx_psm2_check_region(const struct fcx_region *region);

#endif
