use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

/// Some IP addresses, read from one address or from a range such as `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network(IpNet);

impl Network {
    pub(crate) fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        parsed
            .map(Self)
            .map_err(|_| format!("{text:?} is neither an IP address nor a range such as 10.0.0.0/8"))
    }
}
