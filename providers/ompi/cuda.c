/* What the parameter mtl_fabctx_cuda needs beyond FABCTX_DEVICE. */
#include "mtl.h"

int fcx_mtl_check_packable(const opal_convertor_t *convertor)
{
    if (!fcx_mtl_cuda || convertor->flags & FCX_MTL_ON_GPU)
        return MPI_SUCCESS;
    struct fabctx_mem *mem;
    struct fabctx_mem_info info = {.size = sizeof(info), .gpu = -1};
    if (!fabctx_mem_register(fabctx_ep_domain(fcx_mtl_ep), fcx_mtl_data(convertor), 1, 0, &mem)) {
        fabctx_mem_query(mem, &info);
        fabctx_mem_release(mem);
    }
    if (info.gpu < 0)
        return MPI_SUCCESS;
    fcx_mtl_print(
        "a datatype with gaps is in CUDA memory, which this Open MPI cannot pack; copy it "
        "into one range first");
    return MPI_ERR_BUFFER;
}
