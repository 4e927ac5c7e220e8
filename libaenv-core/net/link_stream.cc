#include "net/link_stream.h"

#include "net/reader.h"

namespace aenv::net {

std::string encode_datagram(const LinkDatagram& datagram) {
  std::string bytes;
  put_number(bytes, datagram.client_port, 2);
  put_number(bytes, datagram.server_port, 2);
  put_number(bytes, datagram.refused ? 1 : 0, 1);
  put_number(bytes, datagram.data.size(), 2);
  return bytes.append(datagram.data);
}

std::optional<LinkDatagram> take_datagram(std::string_view& stream) {
  FieldReader reader(stream);
  const LinkDatagram datagram{static_cast<uint16_t>(reader.number(2)),
                              static_cast<uint16_t>(reader.number(2)), reader.number(1) != 0,
                              reader.counted(2)};
  if (!reader.ok()) return std::nullopt;
  stream.remove_prefix(stream.size() - reader.left());
  return datagram;
}

}  // namespace aenv::net
