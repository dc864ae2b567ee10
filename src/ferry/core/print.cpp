#include <ferry/core/error.h>
#include <ferry/core/kernels.h>
#include <ferry/core/tensor.h>

#include <iomanip>

namespace ferry {
namespace {

constexpr Index most_printed_whole = 1000;
constexpr Index shown_at_each_end = 3;
constexpr std::string_view opening = "tensor(";

std::string element_text(const Array& element) {
  return with_element(element.dtype(), [&]<class T>() {
    return text_of(std::boolalpha, std::setprecision(5), *element.host_data<T>());
  });
}

/// Calls `element` for each element that is shown and `text` for the punctuation between them.
void lay_out(const Array& array, bool abridge, int depth, const auto& element, const auto& text) {
  if (array.rank() == 0) {
    element(element_text(array));
    return;
  }
  const std::string separator =
      text_of(',', std::string(array.rank() - 1, '\n'),
              std::string(array.rank() == 1 ? 1 : opening.size() + depth + 1, ' '));
  const Index size = array.size(0);
  text("[");
  for (Index i = 0; i < size; ++i) {
    if (i > 0) text(separator);
    if (abridge && i == shown_at_each_end && size > 2 * shown_at_each_end) {
      text("..." + separator);
      i = size - shown_at_each_end;
    }
    lay_out(array.select(0, i), abridge, depth + 1, element, text);
  }
  text("]");
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << opening << "undefined)";
  const Array values = kernel::transfer(tensor.array(), Device::cpu());
  const bool abridge = values.count() > most_printed_whole;

  out << opening;
  if (values.count() == 0) {
    out << "[]";
  } else {
    std::size_t width = 0;
    lay_out(
        values, abridge, 0, [&](const std::string& text) { width = std::max(width, text.size()); },
        [](const std::string&) {});
    lay_out(
        values, abridge, 0,
        [&](const std::string& text) { out << std::string(width - text.size(), ' ') << text; },
        [&](const std::string& text) { out << text; });
  }
  if (abridge || values.count() == 0) out << ", shape=" << values.shape();
  out << ", " << tensor.dtype() << ", " << tensor.device();
  return out << (tensor.requires_grad() ? ", requires_grad)" : ")");
}

}  // namespace ferry
