//! Addresses to listen on.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::{fmt, io};

use socket2::{Domain, Socket, Type};

/// How many connections the kernel holds for us to accept.
pub const BACKLOG: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListenAddress {
    /// Every address of the machine, in IPv4 and IPv6.
    Everywhere {
        port: u16,
    },
    One(SocketAddr),
}

impl std::str::FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(Ok(port)) = text.strip_prefix(':').map(str::parse) {
            return Ok(Self::Everywhere { port });
        }
        // For `localhost`, IPv4 is what every client tries.
        let resolved = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        resolved.map(Self::One).ok_or_else(|| "write HOST:PORT, or :PORT for every address".to_owned())
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everywhere { port } => write!(f, ":{port}"),
            Self::One(address) => address.fmt(f),
        }
    }
}

impl ListenAddress {
    pub fn bind(self) -> io::Result<TcpListener> {
        match self {
            Self::One(address) => listen(address),
            Self::Everywhere { port } => match listen((Ipv6Addr::UNSPECIFIED, port).into()) {
                // The kernel may have no IPv6.
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    listen((Ipv4Addr::UNSPECIFIED, port).into())
                }
                bound => bound,
            },
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG as i32)?;
    Ok(socket.into())
}
