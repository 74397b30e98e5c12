#include "store/server/identity.h"

#include "core/ageing.h"
#include "core/text.h"

namespace stokefs {

Result<StoreIdentity> StoreIdentity::parse(std::string_view text) {
  const auto format = parse_number<uint32_t>(labelled_value(text, "format"));
  if (format && *format != kStoreFormat) {
    return fail(Errc::unsupported,
                "the store has format {} and this release reads format {}.\nUpgrade StokeFS.",
                *format, kStoreFormat);
  }
  const auto store = Id::from_hex(labelled_value(text, "store"));
  const auto cluster = Id::from_hex(labelled_value(text, "cluster"));
  const auto port = parse_number<uint16_t>(labelled_value(text, "port"));
  if (!format || !store || !cluster || !port) {
    return fail(Errc::damaged, "the file is damaged");
  }
  return StoreIdentity{.store = *store,
                       .cluster = *cluster,
                       .last_port = *port,
                       .mark = Id::from_hex(labelled_value(text, "mark")).value_or(Id())};
}

std::string StoreIdentity::text() const {
  return fmt::format("format {}\nstore {}\ncluster {}\nport {}\nmark {}\n", kStoreFormat,
                     store.hex(), cluster.hex(), last_port, mark.hex());
}

Result<StoreIdentity> StoreIdentity::load(const Path& directory) {
  const Path path = directory / kIdentityName;
  auto text = read_small_file(path);
  if (!text && text.error().code == Errc::not_found) {
    std::error_code unknown;
    if (std::filesystem::exists(directory / "blobs", unknown)) {
      return fail(Errc::conflict,
                  "{} has a folder \"blobs\" but no file \"identity\".\n"
                  "Put that file back, or give the store an empty --dir.",
                  quote(directory.native()));
    }
    const StoreIdentity fresh{.store = Id::random()};
    TRY(fresh.save(directory));
    return fresh;
  }
  auto identity = parse(TRY(std::move(text)));
  if (!identity) {
    return identity.error().within("cannot use " + quote(path.native()));
  }
  return identity;
}

Result<void> StoreIdentity::save(const Path& directory) const {
  TRY(write_file_durably(directory / kIdentityName, text()));
  exempt_from_ageing(directory / kIdentityName);
  return {};
}

}  // namespace stokefs
