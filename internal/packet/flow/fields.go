package flow

// The fields. Names and widths are those of ovs-fields(7), with these points to know:
//   - Matches hold the input port in InPort, in OpenFlow 1.1's numbering. InPort16 is the view that
//     actions name as NXM_OF_IN_PORT.
//   - VLANTCI has VLANPresent set while there is a tag. InnerTCI is the tag beneath it.
//   - The ECN bits of IPTOS read as zero and cannot be written, so matches hold IPDSCP.
//   - Tunnel options wider than 64 bits, or past the fourth, are opaque.
//   - The CTNext fields are MED's own. In a packet they say what the connection tracker will answer.
const (
	NoField Field = iota
	DPHash
	RecircID
	PacketType
	ConjID
	TunID
	TunSrc
	TunDst
	TunIPv6Src
	TunIPv6Dst
	TunFlags
	TunGBPID
	TunGBPFlags
	TunMetadata0
	TunMetadata1
	TunMetadata2
	TunMetadata3
	Metadata
	InPort
	InPort16
	InPhyPort
	ActsetOutput
	SkbPriority
	PktMark
	CTState
	CTZone
	CTMark
	CTLabel
	CTNWProto
	CTNWSrc
	CTNWDst
	CTIPv6Src
	CTIPv6Dst
	CTTPSrc
	CTTPDst
	Reg0
	Reg1
	Reg2
	Reg3
	Reg4
	Reg5
	Reg6
	Reg7
	Reg8
	Reg9
	Reg10
	Reg11
	Reg12
	Reg13
	Reg14
	Reg15
	Reg16
	Reg17
	Reg18
	Reg19
	Reg20
	Reg21
	Reg22
	Reg23
	Reg24
	Reg25
	Reg26
	Reg27
	Reg28
	Reg29
	Reg30
	Reg31
	XReg0
	XReg1
	XReg2
	XReg3
	XReg4
	XReg5
	XReg6
	XReg7
	XReg8
	XReg9
	XReg10
	XReg11
	XReg12
	XReg13
	XReg14
	XReg15
	XXReg0
	XXReg1
	XXReg2
	XXReg3
	XXReg4
	XXReg5
	XXReg6
	XXReg7
	EthSrc
	EthDst
	EthType
	VLANTCI
	VLANVID
	VLANPCP
	InnerTCI
	MPLSEntry0
	MPLSLabel
	MPLSTC
	MPLSBOS
	MPLSTTL
	MPLSEntry1
	MPLSEntry2
	PBBISID
	PBBUCA
	IPSrc
	IPDst
	IPv6Src
	IPv6Dst
	IPv6Label
	IPv6ExtHdr
	IPProto
	IPTOS
	IPDSCP
	IPECN
	IPTTL
	IPFrag
	ARPOp
	ARPSPA
	ARPTPA
	ARPSHA
	ARPTHA
	TCPSrc
	TCPDst
	TCPFlags
	UDPSrc
	UDPDst
	SCTPSrc
	SCTPDst
	ICMPType
	ICMPCode
	ICMPv6Type
	ICMPv6Code
	NDTarget
	NDSLL
	NDTLL
	CTNextState
	CTNextMark
	CTNextLabel
	fieldCount
)

var fields = [fieldCount]FieldInfo{
	DPHash:       {"dp_hash", "", at(55, 0, 32), 4, Hex, Always, Maskable, code(ClassNXM1, 35, "NXM_NX_DP_HASH"), Code{}},
	RecircID:     {"recirc_id", "", at(55, 32, 32), 4, Decimal, Always, 0, code(ClassNXM1, 36, "NXM_NX_RECIRC_ID"), Code{}},
	PacketType:   {"packet_type", "", at(15, 32, 32), 4, Hex, Always, 0, Code{}, code(ClassBasic, 44, "OXM_OF_PACKET_TYPE")},
	ConjID:       {"conj_id", "", at(28, 32, 32), 4, Decimal, Always, 0, code(ClassNXM1, 37, "NXM_NX_CONJ_ID"), Code{}},
	TunID:        {"tun_id", "tunnel_id", at(16, 0, 64), 8, Hex, Always, Maskable | Writable, code(ClassNXM1, 16, "NXM_NX_TUN_ID"), code(ClassBasic, 38, "OXM_OF_TUNNEL_ID")},
	TunSrc:       {"tun_src", "", at(17, 0, 32), 4, IPv4, Always, Maskable | Writable, code(ClassNXM1, 31, "NXM_NX_TUN_IPV4_SRC"), Code{}},
	TunDst:       {"tun_dst", "", at(17, 32, 32), 4, IPv4, Always, Maskable | Writable, code(ClassNXM1, 32, "NXM_NX_TUN_IPV4_DST"), Code{}},
	TunIPv6Src:   {"tun_ipv6_src", "", at(18, 0, 128), 16, IPv6, Always, Maskable | Writable, code(ClassNXM1, 109, "NXM_NX_TUN_IPV6_SRC"), Code{}},
	TunIPv6Dst:   {"tun_ipv6_dst", "", at(20, 0, 128), 16, IPv6, Always, Maskable | Writable, code(ClassNXM1, 110, "NXM_NX_TUN_IPV6_DST"), Code{}},
	TunFlags:     {"tun_flags", "", at(22, 15, 1), 2, Flags, Always, Maskable | Writable, code(ClassNXM1, 104, "NXM_NX_TUN_FLAGS"), Code{}},
	TunGBPID:     {"tun_gbp_id", "", at(22, 16, 16), 2, Decimal, Always, Maskable | Writable, code(ClassNXM1, 38, "NXM_NX_TUN_GBP_ID"), Code{}},
	TunGBPFlags:  {"tun_gbp_flags", "", at(22, 32, 8), 1, Hex, Always, Maskable | Writable, code(ClassNXM1, 39, "NXM_NX_TUN_GBP_FLAGS"), Code{}},
	TunMetadata0: {"tun_metadata0", "", at(23, 0, 64), 8, Hex, Always, Maskable | Writable, code(ClassNXM1, 40, "NXM_NX_TUN_METADATA0"), Code{}},
	TunMetadata1: {"tun_metadata1", "", at(24, 0, 64), 8, Hex, Always, Maskable | Writable, code(ClassNXM1, 41, "NXM_NX_TUN_METADATA1"), Code{}},
	TunMetadata2: {"tun_metadata2", "", at(25, 0, 64), 8, Hex, Always, Maskable | Writable, code(ClassNXM1, 42, "NXM_NX_TUN_METADATA2"), Code{}},
	TunMetadata3: {"tun_metadata3", "", at(26, 0, 64), 8, Hex, Always, Maskable | Writable, code(ClassNXM1, 43, "NXM_NX_TUN_METADATA3"), Code{}},
	Metadata:     {"metadata", "", at(29, 0, 64), 8, Hex, Always, Maskable | Writable, Code{}, code(ClassBasic, 2, "OXM_OF_METADATA")},
	InPort:       {"in_port_oxm", "", at(28, 0, 32), 4, PortNumber, Always, Writable, Code{}, code(ClassBasic, 0, "OXM_OF_IN_PORT")},
	InPort16:     {"in_port", "", at(28, 16, 16), 2, PortNumber, Always, Writable | View, code(ClassNXM0, 0, "NXM_OF_IN_PORT"), Code{}},
	InPhyPort:    {"in_phy_port", "", at(56, 32, 32), 4, PortNumber, Always, 0, Code{}, code(ClassBasic, 1, "OXM_OF_IN_PHY_PORT")},
	ActsetOutput: {"actset_output", "", at(56, 0, 32), 4, PortNumber, Always, 0, Code{}, code(ClassBasic, 43, "OXM_OF_ACTSET_OUTPUT")},
	SkbPriority:  {"skb_priority", "", at(27, 32, 32), 4, Hex, Always, 0, Code{}, Code{}},
	PktMark:      {"pkt_mark", "", at(27, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 33, "NXM_NX_PKT_MARK"), Code{}},
	CTState:      {"ct_state", "", at(46, 0, 16), 4, Flags, Always, Maskable, code(ClassNXM1, 105, "NXM_NX_CT_STATE"), Code{}},
	CTZone:       {"ct_zone", "", at(46, 16, 16), 2, Decimal, Always, 0, code(ClassNXM1, 106, "NXM_NX_CT_ZONE"), Code{}},
	CTMark:       {"ct_mark", "", at(46, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 107, "NXM_NX_CT_MARK"), Code{}},
	CTLabel:      {"ct_label", "", at(47, 0, 128), 16, Hex, Always, Maskable | Writable, code(ClassNXM1, 108, "NXM_NX_CT_LABEL"), Code{}},
	CTNWProto:    {"ct_nw_proto", "", at(54, 0, 8), 1, Decimal, IsIP, 0, code(ClassNXM1, 119, "NXM_NX_CT_NW_PROTO"), Code{}},
	CTNWSrc:      {"ct_nw_src", "", at(49, 0, 32), 4, IPv4, IsIPv4, Maskable, code(ClassNXM1, 120, "NXM_NX_CT_NW_SRC"), Code{}},
	CTNWDst:      {"ct_nw_dst", "", at(49, 32, 32), 4, IPv4, IsIPv4, Maskable, code(ClassNXM1, 121, "NXM_NX_CT_NW_DST"), Code{}},
	CTIPv6Src:    {"ct_ipv6_src", "", at(50, 0, 128), 16, IPv6, IsIPv6, Maskable, code(ClassNXM1, 122, "NXM_NX_CT_IPV6_SRC"), Code{}},
	CTIPv6Dst:    {"ct_ipv6_dst", "", at(52, 0, 128), 16, IPv6, IsIPv6, Maskable, code(ClassNXM1, 123, "NXM_NX_CT_IPV6_DST"), Code{}},
	CTTPSrc:      {"ct_tp_src", "", at(54, 16, 16), 2, Decimal, IsIP, Maskable, code(ClassNXM1, 124, "NXM_NX_CT_TP_SRC"), Code{}},
	CTTPDst:      {"ct_tp_dst", "", at(54, 32, 16), 2, Decimal, IsIP, Maskable, code(ClassNXM1, 125, "NXM_NX_CT_TP_DST"), Code{}},
	Reg0:         {"reg0", "", at(30, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 0, "NXM_NX_REG0"), Code{}},
	Reg1:         {"reg1", "", at(30, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 1, "NXM_NX_REG1"), Code{}},
	Reg2:         {"reg2", "", at(31, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 2, "NXM_NX_REG2"), Code{}},
	Reg3:         {"reg3", "", at(31, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 3, "NXM_NX_REG3"), Code{}},
	Reg4:         {"reg4", "", at(32, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 4, "NXM_NX_REG4"), Code{}},
	Reg5:         {"reg5", "", at(32, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 5, "NXM_NX_REG5"), Code{}},
	Reg6:         {"reg6", "", at(33, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 6, "NXM_NX_REG6"), Code{}},
	Reg7:         {"reg7", "", at(33, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 7, "NXM_NX_REG7"), Code{}},
	Reg8:         {"reg8", "", at(34, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 8, "NXM_NX_REG8"), Code{}},
	Reg9:         {"reg9", "", at(34, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 9, "NXM_NX_REG9"), Code{}},
	Reg10:        {"reg10", "", at(35, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 10, "NXM_NX_REG10"), Code{}},
	Reg11:        {"reg11", "", at(35, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 11, "NXM_NX_REG11"), Code{}},
	Reg12:        {"reg12", "", at(36, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 12, "NXM_NX_REG12"), Code{}},
	Reg13:        {"reg13", "", at(36, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 13, "NXM_NX_REG13"), Code{}},
	Reg14:        {"reg14", "", at(37, 0, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 14, "NXM_NX_REG14"), Code{}},
	Reg15:        {"reg15", "", at(37, 32, 32), 4, Hex, Always, Maskable | Writable, code(ClassNXM1, 15, "NXM_NX_REG15"), Code{}},
	Reg16:        {"reg16", "", at(38, 0, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 17, "NXOXM_ET_REG16")},
	Reg17:        {"reg17", "", at(38, 32, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 18, "NXOXM_ET_REG17")},
	Reg18:        {"reg18", "", at(39, 0, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 19, "NXOXM_ET_REG18")},
	Reg19:        {"reg19", "", at(39, 32, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 20, "NXOXM_ET_REG19")},
	Reg20:        {"reg20", "", at(40, 0, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 21, "NXOXM_ET_REG20")},
	Reg21:        {"reg21", "", at(40, 32, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 22, "NXOXM_ET_REG21")},
	Reg22:        {"reg22", "", at(41, 0, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 23, "NXOXM_ET_REG22")},
	Reg23:        {"reg23", "", at(41, 32, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 24, "NXOXM_ET_REG23")},
	Reg24:        {"reg24", "", at(42, 0, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 25, "NXOXM_ET_REG24")},
	Reg25:        {"reg25", "", at(42, 32, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 26, "NXOXM_ET_REG25")},
	Reg26:        {"reg26", "", at(43, 0, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 27, "NXOXM_ET_REG26")},
	Reg27:        {"reg27", "", at(43, 32, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 28, "NXOXM_ET_REG27")},
	Reg28:        {"reg28", "", at(44, 0, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 29, "NXOXM_ET_REG28")},
	Reg29:        {"reg29", "", at(44, 32, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 30, "NXOXM_ET_REG29")},
	Reg30:        {"reg30", "", at(45, 0, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 31, "NXOXM_ET_REG30")},
	Reg31:        {"reg31", "", at(45, 32, 32), 4, Hex, Always, Maskable | Writable, Code{}, code(ClassNicira, 32, "NXOXM_ET_REG31")},
	XReg0:        {"xreg0", "", at(30, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 0, "OXM_OF_PKT_REG0")},
	XReg1:        {"xreg1", "", at(31, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 1, "OXM_OF_PKT_REG1")},
	XReg2:        {"xreg2", "", at(32, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 2, "OXM_OF_PKT_REG2")},
	XReg3:        {"xreg3", "", at(33, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 3, "OXM_OF_PKT_REG3")},
	XReg4:        {"xreg4", "", at(34, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 4, "OXM_OF_PKT_REG4")},
	XReg5:        {"xreg5", "", at(35, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 5, "OXM_OF_PKT_REG5")},
	XReg6:        {"xreg6", "", at(36, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 6, "OXM_OF_PKT_REG6")},
	XReg7:        {"xreg7", "", at(37, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 7, "OXM_OF_PKT_REG7")},
	XReg8:        {"xreg8", "", at(38, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 8, "OXM_OF_PKT_REG8")},
	XReg9:        {"xreg9", "", at(39, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 9, "OXM_OF_PKT_REG9")},
	XReg10:       {"xreg10", "", at(40, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 10, "OXM_OF_PKT_REG10")},
	XReg11:       {"xreg11", "", at(41, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 11, "OXM_OF_PKT_REG11")},
	XReg12:       {"xreg12", "", at(42, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 12, "OXM_OF_PKT_REG12")},
	XReg13:       {"xreg13", "", at(43, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 13, "OXM_OF_PKT_REG13")},
	XReg14:       {"xreg14", "", at(44, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 14, "OXM_OF_PKT_REG14")},
	XReg15:       {"xreg15", "", at(45, 0, 64), 8, Hex, Always, Maskable | Writable | View, Code{}, code(ClassPacketRegs, 15, "OXM_OF_PKT_REG15")},
	XXReg0:       {"xxreg0", "", at(30, 0, 128), 16, Hex, Always, Maskable | Writable | View, code(ClassNXM1, 111, "NXM_NX_XXREG0"), Code{}},
	XXReg1:       {"xxreg1", "", at(32, 0, 128), 16, Hex, Always, Maskable | Writable | View, code(ClassNXM1, 112, "NXM_NX_XXREG1"), Code{}},
	XXReg2:       {"xxreg2", "", at(34, 0, 128), 16, Hex, Always, Maskable | Writable | View, code(ClassNXM1, 113, "NXM_NX_XXREG2"), Code{}},
	XXReg3:       {"xxreg3", "", at(36, 0, 128), 16, Hex, Always, Maskable | Writable | View, code(ClassNXM1, 114, "NXM_NX_XXREG3"), Code{}},
	XXReg4:       {"xxreg4", "", at(38, 0, 128), 16, Hex, Always, Maskable | Writable | View, Code{}, code(ClassNicira, 33, "NXOXM_ET_XXREG4")},
	XXReg5:       {"xxreg5", "", at(40, 0, 128), 16, Hex, Always, Maskable | Writable | View, Code{}, code(ClassNicira, 34, "NXOXM_ET_XXREG5")},
	XXReg6:       {"xxreg6", "", at(42, 0, 128), 16, Hex, Always, Maskable | Writable | View, Code{}, code(ClassNicira, 35, "NXOXM_ET_XXREG6")},
	XXReg7:       {"xxreg7", "", at(44, 0, 128), 16, Hex, Always, Maskable | Writable | View, Code{}, code(ClassNicira, 36, "NXOXM_ET_XXREG7")},
	EthSrc:       {"eth_src", "dl_src", at(8, 0, 48), 6, MAC, Always, Maskable | Writable, code(ClassNXM0, 2, "NXM_OF_ETH_SRC"), code(ClassBasic, 4, "OXM_OF_ETH_SRC")},
	EthDst:       {"eth_dst", "dl_dst", at(3, 0, 48), 6, MAC, Always, Maskable | Writable, code(ClassNXM0, 1, "NXM_OF_ETH_DST"), code(ClassBasic, 3, "OXM_OF_ETH_DST")},
	EthType:      {"eth_type", "dl_type", at(0, 0, 16), 2, Hex, Always, 0, code(ClassNXM0, 3, "NXM_OF_ETH_TYPE"), code(ClassBasic, 5, "OXM_OF_ETH_TYPE")},
	VLANTCI:      {"vlan_tci", "", at(3, 48, 16), 2, Hex, Always, Maskable | Writable, code(ClassNXM0, 4, "NXM_OF_VLAN_TCI"), Code{}},
	VLANVID:      {"vlan_vid", "", at(3, 51, 13), 2, Decimal, Always, Maskable | Writable | View, Code{}, code(ClassBasic, 6, "OXM_OF_VLAN_VID")},
	VLANPCP:      {"vlan_pcp", "", at(3, 48, 3), 1, Decimal, HasVLAN, Writable | View, Code{}, code(ClassBasic, 7, "OXM_OF_VLAN_PCP")},
	InnerTCI:     {"vlan_tci1", "", at(8, 48, 16), 2, Hex, Always, Maskable, Code{}, Code{}},
	MPLSEntry0:   {"mpls_lse0", "", at(13, 32, 32), 4, Hex, IsMPLS, View, Code{}, Code{}},
	MPLSLabel:    {"mpls_label", "", at(13, 32, 20), 4, Decimal, IsMPLS, Writable, Code{}, code(ClassBasic, 34, "OXM_OF_MPLS_LABEL")},
	MPLSTC:       {"mpls_tc", "", at(13, 52, 3), 1, Decimal, IsMPLS, Writable, Code{}, code(ClassBasic, 35, "OXM_OF_MPLS_TC")},
	MPLSBOS:      {"mpls_bos", "", at(13, 55, 1), 1, Decimal, IsMPLS, 0, Code{}, code(ClassBasic, 36, "OXM_OF_MPLS_BOS")},
	MPLSTTL:      {"mpls_ttl", "", at(13, 56, 8), 1, Decimal, IsMPLS, Writable, code(ClassNXM1, 30, "NXM_NX_MPLS_TTL"), Code{}},
	MPLSEntry1:   {"mpls_lse1", "", at(14, 0, 32), 4, Hex, IsMPLS, 0, Code{}, Code{}},
	MPLSEntry2:   {"mpls_lse2", "", at(14, 32, 32), 4, Hex, IsMPLS, 0, Code{}, Code{}},
	PBBISID:      {"pbb_isid", "", at(15, 0, 24), 3, Decimal, IsPBB, Maskable | Writable, Code{}, code(ClassBasic, 37, "OXM_OF_PBB_ISID")},
	PBBUCA:       {"pbb_uca", "", at(15, 24, 1), 1, Decimal, IsPBB, Writable, Code{}, code(ClassBasic, 41, "OXM_OF_PBB_UCA")},
	IPSrc:        {"ip_src", "nw_src", at(5, 0, 32), 4, IPv4, IsIPv4, Maskable | Writable, code(ClassNXM0, 7, "NXM_OF_IP_SRC"), code(ClassBasic, 11, "OXM_OF_IPV4_SRC")},
	IPDst:        {"ip_dst", "nw_dst", at(0, 16, 32), 4, IPv4, IsIPv4, Maskable | Writable, code(ClassNXM0, 8, "NXM_OF_IP_DST"), code(ClassBasic, 12, "OXM_OF_IPV4_DST")},
	IPv6Src:      {"ipv6_src", "", at(6, 0, 128), 16, IPv6, IsIPv6, Maskable | Writable, code(ClassNXM1, 19, "NXM_NX_IPV6_SRC"), code(ClassBasic, 26, "OXM_OF_IPV6_SRC")},
	IPv6Dst:      {"ipv6_dst", "", at(1, 0, 128), 16, IPv6, IsIPv6, Maskable | Writable, code(ClassNXM1, 20, "NXM_NX_IPV6_DST"), code(ClassBasic, 27, "OXM_OF_IPV6_DST")},
	IPv6Label:    {"ipv6_label", "", at(13, 12, 20), 4, Hex, IsIPv6, Maskable | Writable, code(ClassNXM1, 27, "NXM_NX_IPV6_LABEL"), code(ClassBasic, 28, "OXM_OF_IPV6_FLABEL")},
	IPv6ExtHdr:   {"ipv6_exthdr", "", at(13, 0, 9), 2, Hex, IsIPv6, Maskable, Code{}, code(ClassBasic, 39, "OXM_OF_IPV6_EXTHDR")},
	IPProto:      {"nw_proto", "ip_proto", at(4, 0, 8), 1, Decimal, IsIP, 0, code(ClassNXM0, 6, "NXM_OF_IP_PROTO"), code(ClassBasic, 10, "OXM_OF_IP_PROTO")},
	IPTOS:        {"nw_tos", "", at(5, 32, 8), 1, Decimal, IsIP, Writable | View, code(ClassNXM0, 5, "NXM_OF_IP_TOS"), Code{}},
	IPDSCP:       {"ip_dscp", "", at(5, 32, 6), 1, Decimal, IsIP, Writable, Code{}, code(ClassBasic, 8, "OXM_OF_IP_DSCP")},
	IPECN:        {"nw_ecn", "ip_ecn", at(5, 38, 2), 1, Decimal, IsIP, Writable, code(ClassNXM1, 28, "NXM_NX_IP_ECN"), code(ClassBasic, 9, "OXM_OF_IP_ECN")},
	IPTTL:        {"nw_ttl", "", at(5, 40, 8), 1, Decimal, IsIP, Writable, code(ClassNXM1, 29, "NXM_NX_IP_TTL"), Code{}},
	IPFrag:       {"ip_frag", "nw_frag", at(4, 40, 2), 1, Fragment, IsIP, Maskable, code(ClassNXM1, 26, "NXM_NX_IP_FRAG"), Code{}},
	ARPOp:        {"arp_op", "", at(4, 0, 8), 2, Decimal, IsARP, Writable, code(ClassNXM0, 15, "NXM_OF_ARP_OP"), code(ClassBasic, 21, "OXM_OF_ARP_OP")},
	ARPSPA:       {"arp_spa", "", at(5, 0, 32), 4, IPv4, IsARP, Maskable | Writable, code(ClassNXM0, 16, "NXM_OF_ARP_SPA"), code(ClassBasic, 22, "OXM_OF_ARP_SPA")},
	ARPTPA:       {"arp_tpa", "", at(0, 16, 32), 4, IPv4, IsARP, Maskable | Writable, code(ClassNXM0, 17, "NXM_OF_ARP_TPA"), code(ClassBasic, 23, "OXM_OF_ARP_TPA")},
	ARPSHA:       {"arp_sha", "", at(9, 0, 48), 6, MAC, IsARP, Maskable | Writable, code(ClassNXM1, 17, "NXM_NX_ARP_SHA"), code(ClassBasic, 24, "OXM_OF_ARP_SHA")},
	ARPTHA:       {"arp_tha", "", at(10, 0, 48), 6, MAC, IsARP, Maskable | Writable, code(ClassNXM1, 18, "NXM_NX_ARP_THA"), code(ClassBasic, 25, "OXM_OF_ARP_THA")},
	TCPSrc:       {"tcp_src", "tp_src", at(4, 24, 16), 2, Decimal, IsTCP, Maskable | Writable, code(ClassNXM0, 9, "NXM_OF_TCP_SRC"), code(ClassBasic, 13, "OXM_OF_TCP_SRC")},
	TCPDst:       {"tcp_dst", "tp_dst", at(4, 8, 16), 2, Decimal, IsTCP, Maskable | Writable, code(ClassNXM0, 10, "NXM_OF_TCP_DST"), code(ClassBasic, 14, "OXM_OF_TCP_DST")},
	TCPFlags:     {"tcp_flags", "", at(4, 52, 12), 2, Flags, IsTCP, Maskable, code(ClassNXM1, 34, "NXM_NX_TCP_FLAGS"), code(ClassBasic, 42, "OXM_OF_TCP_FLAGS")},
	UDPSrc:       {"udp_src", "", at(4, 24, 16), 2, Decimal, IsUDP, Maskable | Writable, code(ClassNXM0, 11, "NXM_OF_UDP_SRC"), code(ClassBasic, 15, "OXM_OF_UDP_SRC")},
	UDPDst:       {"udp_dst", "", at(4, 8, 16), 2, Decimal, IsUDP, Maskable | Writable, code(ClassNXM0, 12, "NXM_OF_UDP_DST"), code(ClassBasic, 16, "OXM_OF_UDP_DST")},
	SCTPSrc:      {"sctp_src", "", at(4, 24, 16), 2, Decimal, IsSCTP, Maskable | Writable, Code{}, code(ClassBasic, 17, "OXM_OF_SCTP_SRC")},
	SCTPDst:      {"sctp_dst", "", at(4, 8, 16), 2, Decimal, IsSCTP, Maskable | Writable, Code{}, code(ClassBasic, 18, "OXM_OF_SCTP_DST")},
	ICMPType:     {"icmp_type", "", at(4, 32, 8), 1, Decimal, IsICMP, Writable, code(ClassNXM0, 13, "NXM_OF_ICMP_TYPE"), code(ClassBasic, 19, "OXM_OF_ICMPV4_TYPE")},
	ICMPCode:     {"icmp_code", "", at(4, 16, 8), 1, Decimal, IsICMP, Writable, code(ClassNXM0, 14, "NXM_OF_ICMP_CODE"), code(ClassBasic, 20, "OXM_OF_ICMPV4_CODE")},
	ICMPv6Type:   {"icmpv6_type", "", at(4, 32, 8), 1, Decimal, IsICMPv6, Writable, code(ClassNXM1, 21, "NXM_NX_ICMPV6_TYPE"), code(ClassBasic, 29, "OXM_OF_ICMPV6_TYPE")},
	ICMPv6Code:   {"icmpv6_code", "", at(4, 16, 8), 1, Decimal, IsICMPv6, Writable, code(ClassNXM1, 22, "NXM_NX_ICMPV6_CODE"), code(ClassBasic, 30, "OXM_OF_ICMPV6_CODE")},
	NDTarget:     {"nd_target", "", at(11, 0, 128), 16, IPv6, IsND, Maskable | Writable, code(ClassNXM1, 23, "NXM_NX_ND_TARGET"), code(ClassBasic, 31, "OXM_OF_IPV6_ND_TARGET")},
	NDSLL:        {"nd_sll", "", at(9, 0, 48), 6, MAC, IsSolicit, Maskable | Writable, code(ClassNXM1, 24, "NXM_NX_ND_SLL"), code(ClassBasic, 32, "OXM_OF_IPV6_ND_SLL")},
	NDTLL:        {"nd_tll", "", at(10, 0, 48), 6, MAC, IsAdvert, Maskable | Writable, code(ClassNXM1, 25, "NXM_NX_ND_TLL"), code(ClassBasic, 33, "OXM_OF_IPV6_ND_TLL")},
	CTNextState:  {"ct_next", "", at(57, 0, 16), 4, Flags, Always, Maskable, Code{}, Code{}},
	CTNextMark:   {"ct_next_mark", "", at(57, 32, 32), 4, Hex, Always, Maskable, Code{}, Code{}},
	CTNextLabel:  {"ct_next_label", "", at(58, 0, 128), 16, Hex, Always, Maskable, Code{}, Code{}},
}
