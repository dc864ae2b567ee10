#include <ferry/core/error.h>
#include <ferry/nn/module.h>

namespace ferry::nn {

void print_parameters(std::ostream& out, const std::vector<NamedTensor>& named) {
  std::size_t width = 0;
  for (const auto& entry : named) width = std::max(width, entry.name.size());
  Index total = 0;
  for (const auto& [name, tensor] : named) {
    out << name << std::string(width + 2 - name.size(), ' ') << tensor.shape() << ' '
        << tensor.dtype() << ' ' << tensor.device()
        << (tensor.requires_grad() ? "\n" : " frozen\n");
    total += tensor.count();
  }
  out << total << " parameters";
}

}  // namespace ferry::nn
