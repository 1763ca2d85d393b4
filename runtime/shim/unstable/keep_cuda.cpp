// Keeps libtorch_cuda in every program that links remat. The linker drops a library from which no
// symbol is used, and the program would then silently see no GPU.
namespace at::cuda {
int warp_size();
}

namespace remat {

int (*volatile cuda_anchor)();

// A constructor survives the removal of unused sections.
__attribute__((constructor)) static void keep_cuda() { cuda_anchor = &at::cuda::warp_size; }

}  // namespace remat
