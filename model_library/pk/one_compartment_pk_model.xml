<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="one_compartment_pk_model" name="One compartment, by elimination rate constant"
         timeUnits="day" substanceUnits="mg" extentUnits="mg" volumeUnits="L">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          Drug leaves one well-mixed compartment at a first-order rate. The amount at time 0 is a
          parameter, and the defaults are placeholders.
        </p>
        <p class="reference">
          Gibaldi M, Perrier D (1982). Pharmacokinetics, 2nd edition. Marcel Dekker, New York.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" route="central.drug_amount" outputs="central.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="L" name="L">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="day" name="d">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg" name="mg">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_day" name="1/d">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="central" name="Central volume" size="1" units="L" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug" name="Drug in the central compartment" compartment="central" initialAmount="0"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="elimination_rate" name="Elimination rate constant" value="1" units="per_day" constant="true"/>
    </listOfParameters>
    <listOfReactions>
      <reaction id="elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>central</ci><ci>elimination_rate</ci><ci>drug</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
