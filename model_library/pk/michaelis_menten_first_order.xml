<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="michaelis_menten_first_order" name="Michaelis-Menten elimination, first-order absorption"
         timeUnits="hour" substanceUnits="mg" extentUnits="mg" volumeUnits="L">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          One compartment with saturable, and so nonlinear, elimination. Oral or other
          extravascular doses enter a depot and are absorbed completely, at a first-order rate.
        </p>
        <p class="reference">
          Gibaldi M, Perrier D (1982). Pharmacokinetics, 2nd edition. Marcel Dekker, New York.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" route="depot.drug_amount" outputs="central.drug_concentration"/>
      <model xmlns="urn:chi-pk:sbml:1">
        <state id="drug_depot" key="depot.drug_amount"/>
        <state id="drug" key="central.drug_amount"/>
      </model>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="L" name="L">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg" name="mg">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_hour" name="1/h">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_hour" name="mg/h">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="depot" name="Site of administration" units="dimensionless" spatialDimensions="0" constant="true"/>
      <compartment id="central" name="Central volume" size="45" units="L" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug_depot" name="Drug at the site of administration" compartment="depot"
               substanceUnits="mg" hasOnlySubstanceUnits="true" boundaryCondition="false" constant="false"/>
      <species id="drug" name="Drug in the central compartment" compartment="central"
               substanceUnits="mg" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="absorption_rate" name="First-order absorption rate constant" value="1" units="per_hour" constant="true"/>
      <parameter id="maximum_rate" name="Maximum elimination rate, Vmax" value="20" units="mg_per_hour" constant="true"/>
      <parameter id="michaelis_constant" name="Concentration at half the maximum rate, Km" value="4" units="mg_per_L" constant="true"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="drug_depot">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="drug">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfReactions>
      <reaction id="absorption" reversible="false">
        <listOfReactants>
          <speciesReference species="drug_depot" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>absorption_rate</ci><ci>drug_depot</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><divide/>
              <apply><times/><ci>maximum_rate</ci><ci>drug</ci></apply>
              <apply><plus/><ci>michaelis_constant</ci><ci>drug</ci></apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
