#include <ferry/core/kernels.h>
#include <ferry/nn/snapshot.h>

namespace ferry::nn {

Archive copied(const Archive& archive) {
  Archive result = archive;
  std::map<const void*, Tensor> copies;
  for (auto& [name, tensor] : result.tensors) {
    Tensor& copy = copies[tensor.identity()];
    if (!copy.defined()) {
      const Array& value = tensor.array();
      copy = Tensor(tensor.device() == Device::cpu() ? kernel::copy(value)
                                                     : kernel::transfer(value, Device::cpu()));
    }
    tensor = copy;
  }
  return result;
}

}  // namespace ferry::nn
