description: "Control: oocsn's two pipelines with no fixed maps"
control: oocsn
base: oocsn
architecture:
  maps: []
