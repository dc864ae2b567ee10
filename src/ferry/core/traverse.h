// The one traversal of nests: tensors, modules, standard containers and structs with FERRY_MEMBERS.
// Moving, naming, saving, loading, printing and the training mode are all visitors of it.
#pragma once

#include <ferry/core/lengths.h>
#include <ferry/core/parameter.h>
#include <ferry/core/random.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <variant>

/// Lists every data member of a struct or class, so that ferry can see into it. Leaving one out is
/// a compile error, because a structured binding must name them all.
// clang-format off
#define FERRY_MEMBERS(...)                                                         \
  friend struct ::ferry::Members;                                                  \
  void ferry_check() const {                                                       \
    _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wshadow\"")  \
    __VA_OPT__([[maybe_unused]] const auto& [__VA_ARGS__] = *this;)                \
    _Pragma("GCC diagnostic pop")                                                  \
    static_assert(__VA_OPT__(true ||) std::is_empty_v<std::remove_cvref_t<decltype(*this)>>, \
                  "FERRY_MEMBERS must name every data member");                    \
  }                                                                                \
  auto ferry_members() { return std::tie(__VA_ARGS__); }                           \
  auto ferry_members() const { return std::tie(__VA_ARGS__); }                     \
  static constexpr std::string_view ferry_names() { return #__VA_ARGS__; }         \
  static_assert(true)
// clang-format on

namespace ferry {

/// A host integer that is saved and loaded with the tensors around it, such as a step count.
struct Counter {
  Index value = 0;
};

/// True for types that hold no tensors, so that the traversal stops there. Specialize it for a type
/// of your own that is not worth a FERRY_MEMBERS.
template <class T>
inline constexpr bool holds_no_tensors =
    std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_convertible_v<T, std::string_view> ||
    std::same_as<T, Shape> || std::same_as<T, Device> || std::same_as<T, Lengths> ||
    std::same_as<T, Counter> || std::same_as<T, Generator> || std::same_as<T, std::monostate> ||
    std::same_as<T, std::nullopt_t> || std::same_as<T, std::filesystem::path>;

/// How a child is known to its parent: by name, by position, or not at all.
using Key = std::variant<std::monostate, std::string_view, Index>;

/// Where a visitor is in a nest. It costs nothing until it is spelled out.
struct Path {
  const Path* parent = nullptr;
  Key key;

  /// As PyTorch would name it: "layers.0.weight".
  std::string dotted() const;
};

/// `children(self, child)` calls `child(key, member)` for each part of a T, where `self` is const
/// or not. Specialize it to teach ferry another container.
template <class T>
struct Traverse {};

/// Reads what FERRY_MEMBERS declares, private or not.
struct Members {
  /// False for a type that only inherits a list, which would leave out its own members.
  template <class T>
  static constexpr bool listed_by =
      requires { requires std::same_as<decltype(&T::ferry_check), void (T::*)() const>; };

  static auto of(auto& value) { return value.ferry_members(); }

  /// Without the trailing underscore that private members often have.
  template <class T, std::size_t Count>
  static constexpr auto names() {
    std::array<std::string_view, Count> names;
    std::string_view rest = T::ferry_names();
    for (auto& name : names) {
      rest.remove_prefix(rest.find_first_not_of(", "));
      name = rest.substr(0, rest.find_first_of(", "));
      rest.remove_prefix(name.size());
      if (name.ends_with('_')) name.remove_suffix(1);
    }
    return names;
  }

  /// A type whose tensors need other names than its members' defines `ferry_children(self, child)`.
  template <class Self, class Child>
  static void visit(Self& self, Child& child) {
    using T = std::remove_const_t<Self>;
    if constexpr (requires { T::ferry_children(self, child); }) {
      T::ferry_children(self, child);
    } else {
      std::apply(
          [&child](auto&... members) {
            [[maybe_unused]] static constexpr auto keys = names<T, sizeof...(members)>();
            [[maybe_unused]] std::size_t i = 0;
            (child(keys[i++], members), ...);
          },
          of(self));
    }
  }
};

namespace nest {

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
concept AnyTensor =
    std::same_as<std::remove_const_t<T>, Tensor> || std::same_as<std::remove_const_t<T>, Parameter>;
template <class T>
concept Struct = Members::listed_by<T>;
/// Not a range of itself, such as a JSON value, whose traversal might never end.
template <class T>
concept Range =
    std::ranges::range<T> && !Struct<T> && !std::same_as<T, std::ranges::range_value_t<T>>;
template <class T>
concept Mapping = Range<T> && requires { typename T::mapped_type; };
template <class T>
concept Sequence = Range<T> && !Mapping<T>;
template <class T>
concept Tuple = is_a<T, std::tuple> || is_a<T, std::pair>;
template <class T>
concept Pointer = is_a<T, std::unique_ptr> || is_a<T, std::shared_ptr>;
template <class T>
concept Inert =
    holds_no_tensors<T> || (Sequence<T> && holds_no_tensors<std::ranges::range_value_t<T>>);

}  // namespace nest

template <nest::Struct T>
struct Traverse<T> {
  static void children(auto& self, auto child) { Members::visit(self, child); }
};

template <nest::Sequence T>
struct Traverse<T> {
  static void children(auto& self, auto child) {
    Index position = 0;
    for (auto& element : self) child(position++, element);
  }
};

template <nest::Mapping T>
struct Traverse<T> {
  static void children(auto& self, auto child) {
    for (auto& [key, value] : self) {
      if constexpr (std::is_convertible_v<typename T::key_type, std::string_view>) {
        child(std::string_view(key), value);
      } else {
        child(static_cast<Index>(key), value);
      }
    }
  }
};

template <nest::Tuple T>
struct Traverse<T> {
  static void children(auto& self, auto child) {
    Index position = 0;
    std::apply([&](auto&... elements) { (child(position++, elements), ...); }, self);
  }
};

template <class T>
  requires nest::Pointer<T> || nest::is_a<T, std::optional>
struct Traverse<T> {
  static void children(auto& self, auto child) {
    if (self) child(Key{}, *self);
  }
};

template <class... Alternatives>
struct Traverse<std::variant<Alternatives...>> {
  static void children(auto& self, auto child) {
    std::visit([&](auto& held) { child(Key{}, held); }, self);
  }
};

/// Calls `visit(part, path)` for every part of `value`, itself included, that `visit` accepts.
template <class T, class Visitor>
void traverse(T& value, const Visitor& visit, const Path& path = {}) {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::invocable<const Visitor&, T&, const Path&>) visit(value, path);
  if constexpr (!nest::AnyTensor<Plain> && !nest::Inert<Plain>) {
    const auto descend = [&](const Key& key, auto& child) -> void {
      traverse(child, visit, Path{&path, key});
    };
    constexpr bool known = requires { Traverse<Plain>::children(value, descend); };
    static_assert(known,
                  "ferry cannot see into this type. List its data members with FERRY_MEMBERS (an "
                  "inherited list does not count: compose, do not derive), or specialize "
                  "ferry::holds_no_tensors for it");
    if constexpr (known) Traverse<Plain>::children(value, descend);
  }
}

}  // namespace ferry
