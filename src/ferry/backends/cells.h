// What a fused scan does to one unit of one sequence at one step: which arrays feed the cell's
// formula, and where its results go. `Access` has `load(pointer)` and `store(pointer, value)` for
// that unit, or on the CPU for a packet of units.
#pragma once

#include <ferry/core/formulas.h>
#include <ferry/core/scan.h>

namespace ferry {

/// The rows of a contiguous matrix that may be undefined.
template <class T>
struct Rows {
  Rows() = default;
  Rows(T* data, Index width) : data(data), width(width) {}
  template <class AddressOf>
  Rows(const Array& array, AddressOf address_of)
      : data(array.defined() ? reinterpret_cast<T*>(address_of(array)) : nullptr),
        width(array.defined() ? array.size(-1) : 0) {}

  FERRY_PORTABLE T* operator[](Index row) const { return data + row * width; }

  T* data = nullptr;
  Index width = 0;
};

template <class T, Cell Kind>
struct CellForward {
  template <class AddressOf>
  static CellForward of(const Scan& scan, AddressOf at) {
    return {{scan.gates, at},  {scan.product, at},  {scan.h, at},    {scan.c, at},
            {scan.output, at}, {scan.previous, at}, {scan.extra, at}};
  }

  template <class Access>
  FERRY_PORTABLE void operator()(Index sequence, Index row, Access unit) const {
    const Index n = h.width;
    const auto gate = [&](int block) { return unit.load(gates[row] + block * n); };
    const auto save = [&](T* to, auto value) {
      if (previous.data) unit.store(to, value);
    };
    const auto h_before = unit.load(h[sequence]);
    const auto results = [&] {
      if constexpr (Kind == Cell::lstm) {
        const auto c_before = unit.load(c[sequence]);
        save(extra[row], c_before);
        return formula::LstmCell::of(gate(0), gate(1), gate(2), gate(3), c_before);
      } else if constexpr (Kind == Cell::gru) {
        const T* hh = product[sequence];
        const auto hn = unit.load(hh + 2 * n);
        save(extra[row], hn);
        return formula::GruCell::of(gate(0), gate(1), gate(2), unit.load(hh), unit.load(hh + n), hn,
                                    h_before);
      } else {
        return std::array{formula::Tanh::of(gate(0))};
      }
    }();
    save(previous[row], h_before);
    for (int block = 0; block < gate_count(Kind); ++block)
      save(gates[row] + block * n, results[block]);
    if constexpr (Kind == Cell::lstm) unit.store(c[sequence], results[4]);
    unit.store(h[sequence], results.back());
    unit.store(output[row], results.back());
  }

  Rows<T> gates, product, h, c, output, previous{}, extra{};
};

template <class T, Cell Kind>
struct CellBackward {
  template <class AddressOf>
  static CellBackward of(const Scan& scan, const ScanGradients& gradients, AddressOf at) {
    return {{scan.gates, at},  {scan.previous, at}, {scan.extra, at},       {gradients.output, at},
            {gradients.h, at}, {gradients.c, at},   {gradients.product, at}};
  }

  template <class Access>
  FERRY_PORTABLE void operator()(Index sequence, Index row, Access unit) const {
    const Index n = dh.width;
    const auto gate = [&](int block) { return unit.load(gates[row] + block * n); };
    const auto total = unit.load(dh[sequence]) + unit.load(doutput[row]);
    if constexpr (Kind == Cell::lstm) {
      const auto d = formula::LstmCellGradient::of(total, unit.load(dc[sequence]), gate(0), gate(1),
                                                   gate(2), gate(3), unit.load(extra[row]));
      for (int block = 0; block < 4; ++block) unit.store(gates[row] + block * n, d[block]);
      unit.store(dc[sequence], d[4]);
    } else if constexpr (Kind == Cell::gru) {
      const auto d = formula::GruCellGradient::of(total, gate(0), gate(1), gate(2),
                                                  unit.load(extra[row]), unit.load(previous[row]));
      for (int block = 0; block < 3; ++block) {
        unit.store(gates[row] + block * n, d[block]);
        unit.store(dproduct[row] + block * n, d[block == 2 ? 3 : block]);
      }
      unit.store(dh[sequence], d[4]);
    } else {
      unit.store(gates[row], formula::Chain<formula::Tanh>::of(total, gate(0)));
    }
  }

  Rows<T> gates, previous, extra, doutput, dh, dc, dproduct;
};

/// Calls `f<T, Kind>()`.
template <class F>
void with_cell(Cell cell, DType dtype, F f) {
  with_floating(dtype, [&]<class T>() {
    switch (cell) {
      case Cell::lstm:
        return f.template operator()<T, Cell::lstm>();
      case Cell::gru:
        return f.template operator()<T, Cell::gru>();
      case Cell::rnn:
        return f.template operator()<T, Cell::rnn>();
    }
  });
}

}  // namespace ferry
