#include <ferry/backends/cpu/simd/backend.h>
#include <ferry/backends/cpu/simd/next_product.h>
#include <ferry/backends/cpu/simd/run_cell.h>

namespace ferry::cpu {
namespace {

template <class T>
T* data_or_null(const Array* array) {
  return array ? array->host_data<T>() : nullptr;
}

template <class T>
Matrix<T> row_of(const Array& rows, Index row) {
  const Index width = rows.size(-1);
  return Matrix<T>::row(rows.host_data<T>() + row * width, width);
}

/// The sums are in the order of its namesake in ops/recurrent_scans.cpp. It gives the place of the
/// result, which is `gates` unless the input is that already.
template <class T>
T* input_product(const LoneStep& step, const Matrix<T>& gates) {
  const Matrix<T> input = row_of<T>(step.input, step.row);
  if (!step.weight_ih) return input.data;
  const T* bias = data_or_null<T>(step.bias_ih);
  if (bias && step.cell != Cell::gru) {
    for_packets<T>(gates.columns, [=, other = step.bias_hh->host_data<T>()](Index at, auto width) {
      store(gates.data + at, load(bias + at, width) + load(other + at, width), width);
    });
    bias = gates.data;
  }
  multiply<T>({input, Panels<T>::of_transposed(*step.weight_ih, 1), gates, bias});
  return gates.data;
}

}  // namespace

void CpuBackend::lone_step(const LoneStep& step) {
  const FlushDenormals flush;
  with_cell(step.cell, step.h.dtype(), [&]<class T, Cell Kind>() {
    constexpr bool gru = Kind == Cell::gru;
    const auto weight = Panels<T>::of_transposed(step.weight_hh, 1);
    const auto loan = NextProduct<T>::borrow_for(step.weight_hh, weight);
    NextProduct<T>* next = loan.next.get();
    if (next) next->fetch_result();

    const Matrix<T> h = row_of<T>(step.h, step.layer);
    const Index width = step.weight_hh.size(0);
    const Storage storage(Device(*this), (gru ? 2 : 1) * width * sizeof(T));
    const auto room = Matrix<T>::row(reinterpret_cast<T*>(storage.address()), width);
    T* of_input = input_product(step, room);
    const Product<T> product{h, weight, gru ? room.moved(width) : room,
                             gru ? data_or_null<T>(step.bias_hh) : of_input};
    if (!next || !next->deliver(product)) multiply(product);

    const CellForward<T, Kind> cell{
        .gates = {gru ? of_input : room.data, width},
        .product = {product.c.data, width},
        .h = {h.data, h.columns},
        .c = {Kind == Cell::lstm ? row_of<T>(step.c, step.layer).data : nullptr, h.columns},
        .output = {step.output.host_data<T>(), h.columns}};
    run_cell<T>(cell, h.columns, 0, 0, 1);
    if (next) next->expect(h.data);
  });
}

}  // namespace ferry::cpu
