#include <ferry/core/encodings.h>
#include <ferry/core/error.h>
#include <ferry/core/files.h>
#include <ferry/core/kernels.h>
#include <ferry/core/limits.h>
#include <ferry/core/safetensors.h>

#include <bit>
#include <nlohmann/json.hpp>
#include <unordered_map>

namespace ferry {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

using detail::Encoding;
using detail::encodings;
using Json = nlohmann::json;
using HeaderSize = std::uint64_t;

Json parse_object(std::string_view text, std::string_view what) {
  limits::check_json(text, what);
  Json json = Json::parse(text, nullptr, false);
  if (!json.is_object()) fail(what, " is not a JSON object");
  return json;
}

/// Where one tensor lies in the data.
struct Entry {
  std::string name;
  const Encoding* encoding;
  Shape shape;
  std::uint64_t begin, end;
};

Entry parse_entry(const std::string& name, const Json& json) {
  const auto dtype = json.at("dtype").get<std::string>();
  const auto* encoding = std::ranges::find(encodings, dtype, &Encoding::name);
  if (encoding == encodings.end()) fail("'", name, "' has the unsupported dtype ", dtype);
  const auto whole_numbers = [&](const char* key) {
    const Json& list = json.at(key);
    if (!list.is_array() || !std::ranges::all_of(list, &Json::is_number_unsigned)) {
      fail("'", name, "' has a malformed ", key);
    }
    return list;
  };
  const Shape shape(whole_numbers("shape").get<std::vector<Index>>());
  const auto [begin, end] = whole_numbers("data_offsets").get<std::array<std::uint64_t, 2>>();
  if (end < begin || end - begin != checked_count(shape) * encoding->size) {
    fail("the shape of '", name, "', ", shape, ", does not match its size in bytes");
  }
  return {name, encoding, shape, begin, end};
}

/// Checks that the entries tile the data, so that a small file cannot ask for much memory.
void check_layout(std::vector<Entry>& entries, std::optional<std::uint64_t> data_size) {
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  std::uint64_t next = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != next) fail("'", entry.name, "' overlaps another tensor or follows a gap");
    next = entry.end;
  }
  const std::uint64_t size = data_size.value_or(next);
  if (next > size) fail("it is cut short: ", next - size, " bytes are missing");
  if (next < size) fail("it has ", size - next, " bytes that belong to no tensor");
  limits::check_memory(static_cast<double>(size), "loading it");
}

Json ferry_metadata(const Metadata& metadata) {
  const auto found = metadata.find("ferry");
  return found == metadata.end() ? Json::object() : parse_object(found->second, "the metadata");
}

std::string read_header(InputFile& in) {
  HeaderSize size = 0;
  char first = 0;
  in.read(&size, sizeof size);
  in.read(&first, 1);
  if (size == 0 || size > INT64_MAX || first != '{') fail("it is not a safetensors file");
  limits::check(static_cast<Index>(size), limits::header_bytes, "the size of its header in bytes");
  std::string text = first + in.read_up_to(size - 1);
  if (text.size() < size) fail("it is cut short, within its header");
  return text;
}

/// Each tensor is read straight into its own memory. A pipe has no size to check the header
/// against, but memory is only touched as its bytes arrive.
Archive parse_archive(InputFile& in) {
  const std::string header_text = read_header(in);
  const Json header = parse_object(header_text, "the header");
  std::optional<std::uint64_t> data_size = in.size();
  if (data_size) *data_size -= sizeof(HeaderSize) + header_text.size();

  Archive archive;
  if (const auto found = header.find("__metadata__"); found != header.end() && !found->is_null()) {
    archive.metadata = found->get<Metadata>();
  }
  const Json about = ferry_metadata(archive.metadata);
  if (const Json format = about.value("format", Json(file_format));
      !format.is_number_integer() || format < 1) {
    fail("its format, ", format.dump(), ", is not a version number");
  } else if (format > file_format) {
    fail("it has format ", format.dump(), ", and this ferry reads up to ", file_format,
         "; upgrade ferry");
  }

  std::vector<Entry> entries;
  for (const auto& [name, json] : header.items()) {
    if (name != "__metadata__") entries.push_back(parse_entry(name, json));
  }
  check_layout(entries, data_size);
  std::unordered_map<std::string, Tensor> stored;
  for (const Entry& entry : entries) {
    const Array values = Array::empty(entry.shape, entry.encoding->dtype, Device::cpu());
    entry.encoding->decode(in, values);
    archive.tensors.push_back({entry.name, stored[entry.name] = Tensor(values)});
  }
  if (!in.read_up_to(1).empty()) fail("it ends in bytes that belong to no tensor");
  for (const auto& [alias, name] : about.value("tied", Metadata{})) {
    if (!stored.contains(name) || stored.contains(alias)) {
      fail("'", alias, "' cannot be tied to '", name, "'");
    }
    archive.tensors.push_back({alias, stored[name]});
  }
  return archive;
}

}  // namespace

Archive read_safetensors(const std::filesystem::path& path) {
  InputFile in(path);
  try {
    Archive archive = parse_archive(in);
    archive.origin = path.string();
    return archive;
  } catch (const OutOfMemory& error) {
    fail<OutOfMemory>("cannot load ", path.string(), ": ", error.what());
  } catch (const Error& error) {
    fail("cannot load ", path.string(), ": ", error.what());
  } catch (const Json::exception& error) {
    fail("cannot load ", path.string(), ": its header is malformed: ", error.what());
  }
}

void write_safetensors(const std::filesystem::path& path, const Archive& archive) {
  Metadata tied;
  std::vector<std::pair<std::string, Array>> stored;
  std::unordered_map<const void*, std::string> first_names;
  Json header = {{"__metadata__", archive.metadata}};
  for (const auto& [name, tensor] : archive.tensors) {
    if (header.contains(name) || tied.contains(name))
      fail("save: two tensors are named '", name, "'");
    if (const auto [first, is_new] = first_names.emplace(tensor.identity(), name); is_new) {
      stored.emplace_back(name,
                          kernel::contiguous(kernel::transfer(tensor.array(), Device::cpu())));
      header[name] = Json::object();
    } else {
      tied[name] = first->second;
    }
  }

  // Wider elements first keeps every tensor aligned, for readers that map the file.
  std::ranges::sort(stored, {}, [](const auto& entry) {
    return std::pair(-static_cast<int>(size_of(entry.second.dtype())), entry.first);
  });
  std::vector<std::string_view> pieces(2);
  std::size_t offset = 0;
  for (const auto& [name, array] : stored) {
    header[name] = {{"dtype", std::ranges::find(encodings, array.dtype(), &Encoding::dtype)->name},
                    {"shape", std::vector(array.shape().begin(), array.shape().end())},
                    {"data_offsets", {offset, offset + array.bytes()}}};
    pieces.emplace_back(array.host_data<const char>(), array.bytes());
    offset += array.bytes();
  }

  Json about = ferry_metadata(archive.metadata);
  about["format"] = file_format;
  about.erase("tied");
  if (!tied.empty()) about["tied"] = tied;
  std::string text;
  try {
    header["__metadata__"]["ferry"] = about.dump();
    text = header.dump();
  } catch (const Json::type_error&) {
    fail("save: names and metadata must be UTF-8");
  }
  text.append(-text.size() % sizeof(HeaderSize), ' ');
  const HeaderSize header_size = text.size();
  limits::check(std::ssize(text), limits::header_bytes, "save: the size of the header in bytes");
  limits::check_json(text, "save: the header");
  pieces[0] = {reinterpret_cast<const char*>(&header_size), sizeof header_size};
  pieces[1] = text;
  write_file(path, pieces);
}

}  // namespace ferry
